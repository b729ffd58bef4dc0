# For work on the sources: Cargo with its linters, and `bazelisk` for the central registry's route.
# On NixOS, the programs that Bazelisk and Bazel download need nix-ld.
{
  mkShell,
  bazelisk,
  buildifier,
  cargo,
  clippy,
  doxygen,
  rustc,
  rustPlatform,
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
    rustPlatform.bindgenHook
  ];
}
