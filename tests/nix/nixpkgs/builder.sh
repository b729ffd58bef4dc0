# shellcheck shell=bash disable=SC2154 # Nix sets the derivation's attributes as variables
# What stdenv and cargoSetupHook would do.

runHook() { :; }

cp -r "$src" source
chmod -R u+w source
cd source || exit
export CARGO_HOME=$PWD/.cargo CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$CC
mkdir .cargo
printf 'source.crates-io.replace-with = "vendored"\nsource.vendored.directory = "%s"\n' "$cargoDeps" >.cargo/config.toml
eval "$buildPhase"
eval "$installPhase"
eval "$installCheckPhase"
