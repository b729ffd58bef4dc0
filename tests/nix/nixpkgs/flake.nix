# Stands in for the little of nixpkgs that our flake uses, with the pinned toolchain in the place of its own.
# .ci/slow nix fills in the folders of that toolchain and of the crates.
{
  outputs =
    { self }:
    let
      lib = {
        genAttrs = names: value: builtins.listToAttrs (map (name: { inherit name; value = value name; }) names);
        importTOML = file: builtins.fromTOML (builtins.readFile file);
        licenses.asl20 = "Apache-2.0";
        platforms.linux = [ "x86_64-linux" ];
      };
      tool = name: "@TOOLS@/bin/x86_64-conda-linux-gnu-${name}";

      mkDerivation =
        attributes:
        derivation (
          removeAttrs attributes [ "meta" ]
          // {
            name = "${attributes.pname}-${attributes.version}";
            system = "x86_64-linux";
            builder = "/bin/bash";
            args = [ "-eu" ./builder.sh ];
            PATH = "@TOOLS@/bin:/usr/bin:/bin";
            AR = tool "ar";
            CC = tool "gcc";
            CXX = tool "g++";
            LD = tool "ld";
          }
        );

      pkgs = lib.genAttrs [ "bazelisk" "buildifier" "cargo" "clippy" "doxygen" "rustc" "rustfmt" ] (name: name) // {
        inherit lib;
        stdenv = { inherit mkDerivation; };
        mkShell = attributes: attributes;
        rustPlatform = {
          importCargoLock = { lockFile }: "@CRATES@";
          bindgenHook = "bindgenHook";
          cargoSetupHook = "cargoSetupHook";
        };
        callPackage = file: more: import file (builtins.intersectAttrs (builtins.functionArgs (import file)) pkgs // more);
      };
    in
    {
      inherit lib;
      legacyPackages.x86_64-linux = pkgs;
    };
}
