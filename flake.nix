{
  description = "Fast, exact CPU kernels for neural-network inference";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";

  outputs =
    { self, nixpkgs }:
    let
      forEachSystem =
        make: nixpkgs.lib.genAttrs [ "aarch64-linux" "x86_64-linux" ] (system: make nixpkgs.legacyPackages.${system});
    in
    {
      packages = forEachSystem (pkgs: { default = pkgs.callPackage ./tools/nix/package.nix { src = self; }; });
      devShells = forEachSystem (pkgs: { default = pkgs.callPackage ./tools/nix/shell.nix { }; });
    };
}
