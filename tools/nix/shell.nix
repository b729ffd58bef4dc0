# For work on the sources: `cargo test`, the linters, and Bazel on the central registry's route.
{
  mkShell,
  bazelisk,
  buildifier,
  cargo,
  clippy,
  doxygen,
  libclang,
  rustc,
  rustfmt,
}:
mkShell {
  packages = [
    bazelisk
    buildifier
    cargo
    clippy
    doxygen
    rustc
    rustfmt
  ];
  LIBCLANG_PATH = "${libclang.lib}/lib";
}
