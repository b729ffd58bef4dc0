# shellcheck shell=bash
# Stands in for the central registry: a folder for each module, and the flags that point Bazel at them.
# shellcheck disable=SC2154 # cache.sh sets $root and $cache

empty_module() {
  mkdir -p "$1"
  echo "module(name = \"${1##*/}\")" >"$1/MODULE.bazel"
  touch "$1/BUILD.bazel"
}

# lay_out_modules FOLDER TOOLS DEBS GENERATOR CLANG
lay_out_modules() {
  local folder=$1 tools=$2 debs=$3 name

  # The rule sets depend on these, but no target here loads them.
  for name in apple_support aspect_rules_js buildozer protobuf zlib; do
    empty_module "$folder/modules/$name"
  done

  empty_module "$folder/modules/googletest"
  ln -s "$debs/usr/src/googletest/googletest" "$folder/modules/googletest/googletest"
  cp "$root/third_party/googletest/googletest.BUILD" "$folder/modules/googletest/BUILD.bazel"

  # Hard links, as rustc finds its sysroot by resolving its own path.
  mkdir -p "$folder"/rust/{bin,lib}
  cp -al "$tools"/bin/{cargo,clippy-driver,rustc,rustdoc,rustfmt} "$folder/rust/bin"
  cp -al "$tools"/lib/{rustlib,librustc_driver*,libLLVM*rust*} "$folder/rust/lib"
  cp "$root/third_party/rust/toolchain.BUILD" "$folder/rust/BUILD.bazel"
  touch "$folder/rust/REPO.bazel"

  echo "block *" >"$folder/no_downloads.cfg"
  print_bazelrc "$@" >"$folder/bazelrc"
}

print_bazelrc() {
  local folder=$1 tools=$2 rules=$3/usr/share/bazel generator=$4 clang=$5 name
  local gcc=$tools/bin/x86_64-conda-linux-gnu
  cat <<EOF
# conda-forge's Bazel finds its own libraries only from this folder.
startup --output_user_root=$tools/share/bazel
startup --server_javabase=$tools/lib/jvm

common --registry=file://$folder/no-registry --lockfile_mode=off --check_direct_dependencies=off
common --experimental_downloader_config=$folder/no_downloads.cfg
common --repository_cache=$cache/repository-cache
common --repo_env=BAZEL_HTTP_RULES_URLS_AS_DEFAULT_CANONICAL_ID=0
common --repo_env=CARGO_BAZEL_GENERATOR_URL=file://$generator/cargo-bazel
common --repo_env=CARGO_HOME=$cache/cargo --repo_env=CARGO_NET_OFFLINE=true
common --repo_env=CC=$gcc-gcc --repo_env=AR=$gcc-ar --repo_env=PATH=$tools/bin:/usr/bin:/bin

build --define=libclang=$clang/lib --define=doxygen=$clang/bin/doxygen

# What is built may leave this machine: no path into the cache, and no need of this GCC's libstdc++.
build --linkopt=-specs=builtin.specs
common --repo_env=BAZEL_LINKOPTS=-Wl,--as-needed --repo_env=BAZEL_LINKLIBS=-l%:libstdc++.a:-lm

# Left alone, the C++ toolchain would pick the machine's own gold linker.
build --linkopt=-fuse-ld=bfd --features=-supports_start_end_lib
build --host_linkopt=-fuse-ld=bfd --host_features=-supports_start_end_lib

common --override_repository=rules_rust~~rust_host_tools~rust_host_tools=$folder/rust
common --override_repository=rules_rust~~rust~rust_linux_x86_64__x86_64-unknown-linux-gnu__stable_tools=$folder/rust
common --override_module=platforms=$rules/tools/platforms
EOF
  for name in features skylib; do
    echo "common --override_module=bazel_$name=$rules/tools/$name"
  done
  for name in cc java license proto python rust; do
    echo "common --override_module=rules_$name=$rules/rules/$name"
  done
  for name in "$folder"/modules/*; do
    echo "common --override_module=${name##*/}=$name"
  done
}
