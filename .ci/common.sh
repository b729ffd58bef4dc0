# shellcheck shell=bash
# What .ci/run and .ci/slow share. They run from the top of the checkout.

# shellcheck source=tools/launcher/cache.sh
source tools/launcher/cache.sh
# shellcheck source=tools/launcher/cargo.sh
source tools/launcher/cargo.sh

step() { printf '\n== %s\n' "$*"; }

# The pinned cargo, with its clippy and rustfmt. tools/bazel must have run.
cargo() {
  local tools
  tools=$(conda_folder conda)
  PATH=$tools/bin:$PATH CXX=$tools/bin/x86_64-conda-linux-gnu-g++ pinned_cargo "$tools" "$@"
}
