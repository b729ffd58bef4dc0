# shellcheck shell=bash
# Stands in for the central registry: a folder for each module and toolchain.
# shellcheck disable=SC2154 # cache.sh sets $root and $cache

empty_module() {
  mkdir -p "$1"
  echo "module(name = \"${1##*/}\")" >"$1/MODULE.bazel"
  touch "$1/BUILD.bazel"
}

# lay_out_modules FOLDER TOOLS GOOGLETEST
lay_out_modules() {
  local folder=$1 tools=$2 name

  # The rule sets depend on these, but no target here loads them.
  for name in apple_support aspect_rules_js buildozer protobuf zlib; do
    empty_module "$folder/empty/$name"
  done

  empty_module "$folder/googletest"
  ln -s "$3/usr/src/googletest/googletest" "$folder/googletest/googletest"
  cp "$root/third_party/googletest/googletest.BUILD" "$folder/googletest/BUILD.bazel"

  lay_out_rust "$folder/rust" "$tools"
  lay_out_gcc "$folder/gcc" "$tools" "$tools" x86_64
  ln -s "$folder-arm64/gcc" "$folder/gcc/aarch64"
  touch "$folder/gcc/REPO.bazel"

  echo "block *" >"$folder/no_downloads.cfg"
}

# lay_out_arm64 FOLDER TOOLS CROSS: what the folder of the modules leaves out until a build is for Arm.
lay_out_arm64() {
  lay_out_rust "$1/rust" "$2"
  cp -al "$3"/lib/rustlib/* "$1/rust/lib/rustlib"
  lay_out_gcc "$1/gcc" "$2" "$3" aarch64
}

# lay_out_rust FOLDER TOOLS: hard links, as rustc finds its sysroot by resolving its own path.
lay_out_rust() {
  mkdir -p "$1"/{bin,lib}
  cp -al "$2"/bin/{cargo,clippy-driver,rustc,rustdoc,rustfmt} "$1/bin"
  cp -al "$2"/lib/{rustlib,librustc_driver*,libLLVM*rust*} "$1/lib"
  cp "$root/third_party/rust/toolchain.BUILD" "$1/BUILD.bazel"
  touch "$1/REPO.bazel"
}

# lay_out_gcc FOLDER TOOLS GCC ARCHITECTURE: all but GCC's specs and GNU ld, into which conda writes the path of GCC.
lay_out_gcc() {
  local triple=$4-conda-linux-gnu
  mkdir "$1"
  (
    cd "$3" || exit
    cp -al --parents "bin/$triple"-{ar,as,gcc,gcov,nm,objcopy,objdump,strip} "lib/gcc/$triple" \
      "libexec/gcc/$triple"/*/{cc1,cc1plus,collect2} "$triple"/{bin/as,sysroot} "$1"
  )
  cp -lL "$2"/lib/{libz.so.1,libzstd.so.1,libLLVM.so.*rust*} "$1/lib"
  cp -l "$2"/lib/rustlib/*/bin/rust-lld "$1/bin/ld.lld"
  find "$1" \( -xtype l -o -name specs \) -delete
  ln -sr "$1/bin/ld.lld" "$1/libexec/gcc/$triple"/*/
  ln -sr "$1/bin/ld.lld" "$1/$triple/bin/ld"
  cp "$root/third_party/gcc/toolchain.BUILD" "$1/BUILD.bazel"
}
