# shellcheck shell=bash
# Cross-compiling for Windows, with the pinned Rust and Debian's MinGW-w64. It needs cache.sh, cargo.sh and debian.sh.
# shellcheck disable=SC2154 # cache.sh sets $root and $cache

windows=x86_64-pc-windows-gnu
mingw=$(debian_folder mingw)/usr/bin/x86_64-w64-mingw32
windows_sysroot=$cache/windows-sysroot-$({ pins conda && pins rust-source && pins mingw; } | digest)

# with_mingw COMMAND...: rustc also looks for dlltool.
with_mingw() { PATH=${mingw%/*}:$PATH CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER=$mingw-gcc-posix "$@"; }

# conda-forge has no standard library for this target, so it is compiled from its source.
build_windows_sysroot() {
  local tools library lib=$1/lib/rustlib/$windows/lib name
  tools=$(conda_folder conda)
  install_conda_packages "$1/source" rust-source
  library=$1/source/lib/rustlib/src/rust/library
  export RUSTC_BOOTSTRAP=1
  with_mingw pinned_cargo "$tools" build --quiet --locked --release --target $windows --target-dir "$1/target" \
    --manifest-path "$library/sysroot/Cargo.toml" --features backtrace,panic-unwind --config profile.release.debug=false \
    --config "build.rustflags=['-Zforce-unstable-if-unmarked', '--remap-path-prefix=$library=library', '--remap-path-prefix=$cache=cache']"
  mkdir -p "$lib"
  cp "$1/target/$windows"/release/deps/*.{rlib,rmeta} "$lib"
  for name in rsbegin rsend; do
    "$tools/bin/rustc" --target $windows --emit obj -o "$lib/$name.o" "$library/rtstartup/$name.rs"
  done
  rm -r "$1/source" "$1/target"
}

use_windows_toolchain() {
  ensure "$(conda_folder conda)" "installing Bazel, Rust and GCC from conda-forge" install_conda_packages conda
  use_debian_packages mingw "unpacking MinGW-w64 from Debian"
  ensure "$windows_sysroot" "compiling Rust's standard library for Windows" build_windows_sysroot
}

# windows_cargo COMMAND ARGUMENT...: its outputs go to target/$windows.
windows_cargo() {
  local flags="'--sysroot=$windows_sysroot', '--remap-path-prefix=$cache=cache'"
  with_mingw pinned_cargo "$(conda_folder conda)" "$1" --locked --manifest-path "$root/Cargo.toml" --target $windows \
    --target-dir "$root/target" --config "build.rustflags=[$flags]" "${@:2}"
}
