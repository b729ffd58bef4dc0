# shellcheck shell=bash
# The flags that point Bazel at the stand-ins.
# shellcheck disable=SC2154 # cache.sh sets $root and $cache, and workspace.sh $workspace

# print_stand_ins MODULES TOOLS DEBS CLANG
print_stand_ins() {
  local folder=$1 tools=$2 rules=$3/usr/share/bazel clang=$4 name asked
  asked=$(asked_modules)
  cat <<EOF
common --lockfile_mode=off --check_direct_dependencies=off
common --repository_cache=$cache/repository-cache
common --repo_env=BAZEL_HTTP_RULES_URLS_AS_DEFAULT_CANONICAL_ID=0
common --repo_env=CARGO_HOME=$cache/cargo
common --repo_env=LIBCLANG_PATH=$clang/lib --repo_env=DOXYGEN=$clang/bin/doxygen
common --repo_env=PATH=$tools/bin:/usr/bin:/bin

common --override_repository=rules_cc~~cc_configure_extension~local_config_cc_toolchains=$folder/gcc
build:host-cc --extra_toolchains=@@bazel_tools~cc_configure_extension~local_config_cc_toolchains//:all
common --override_repository=rules_rust~~rust_host_tools~rust_host_tools=$folder/rust
common --override_module=platforms=$rules/tools/platforms
EOF
  # For a workspace that names no version of Rust, Debian's rules_rust picks its nightly toolchain, so both are replaced.
  if [[ -z $(other_rust) ]]; then
    for name in nightly stable; do
      echo "common --override_repository=rules_rust~~rust~rust_linux_x86_64__x86_64-unknown-linux-gnu__${name}_tools=$folder/rust"
      echo "common --override_repository=rules_rust~~rust~rust_linux_x86_64__aarch64-unknown-linux-gnu__${name}_tools=$folder-arm64/rust"
    done
  fi
  for name in features skylib; do
    echo "common --override_module=bazel_$name=$rules/tools/$name"
  done
  for name in cc java license proto python rust; do
    echo "common --override_module=rules_$name=$rules/rules/$name"
  done
  # Unless WORKSPACE support is off, Bazel 7 downloads rule sets for it, even where there is no WORKSPACE file.
  compgen -G "$workspace/WORKSPACE*" >/dev/null || echo "common --noenable_workspace"
  # An empty module is no use to a workspace that asks for it by name.
  for name in "$folder"/empty/*; do
    grep -qxF "${name##*/}" <<<"$asked" || echo "common --override_module=${name##*/}=$name"
  done
  # Bazel refuses a stand-in for a module that nothing asks for.
  ! grep -qx googletest <<<"$asked" || echo "common --override_module=googletest=$folder/googletest"

  # Our own build takes nothing that is not pinned. Another workspace keeps its registries and downloads.
  [[ ! $workspace -ef $root ]] ||
    echo "common --registry=file://$folder/no-registry --experimental_downloader_config=$folder/no_downloads.cfg"
}

# save_settings: writes its input to a file that is named after it, and prints the path.
save_settings() {
  local text file
  text=$(cat) file=$cache/settings/$(digest <<<"$text").bazelrc
  if [[ ! -e $file ]]; then
    mkdir -p "$cache/settings"
    echo "$text" >"$file.$$"
    mv "$file.$$" "$file"
  fi
  echo "$file"
}
