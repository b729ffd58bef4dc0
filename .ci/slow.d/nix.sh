# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# flake.nix, built in Nix's sandbox, with tests/nix/nixpkgs in the place of nixpkgs.

use_debian_packages nix "unpacking Nix from Debian"
tools=$(conda_folder conda) debs=$(debian_folder nix)
copy_checkout "$work/checkout"
cargo vendor --quiet --locked "$work/crates" >/dev/null
cp -r tests/nix/nixpkgs "$work"
sed -i "s|@TOOLS@|$tools|; s|@CRATES@|$work/crates|" "$work/nixpkgs/flake.nix"

# nix COMMAND OUTPUT FLAG...: with a store of its own. The sandbox has no network, and of this machine only these folders.
nix() {
  HOME=$work "$debs/usr/lib64/ld-linux-x86-64.so.2" --library-path "$debs/usr/lib/x86_64-linux-gnu:$debs/usr/lib" "$debs/usr/bin/nix" \
    --extra-experimental-features "nix-command flakes" --store "$work/store" --offline \
    --option build-users-group "" --option build-hook "" --option sandbox true --option sandbox-fallback false \
    --option sandbox-paths "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /etc/alternatives $tools $work/crates" --cores "$(nproc)" \
    "$1" "path:$work/checkout#$2" --override-input nixpkgs "path:$work/nixpkgs" "${@:3}"
}

expect passes '"rustc"' nix eval devShells.x86_64-linux.default.packages
package=$work/store$(nix build default --no-link --print-build-logs --print-out-paths)

mkdir "$work/tree"
cp -r "$package" "$work/tree/zendnnl"
runs_alone "$work/tree"
