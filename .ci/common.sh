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

# copy_checkout FOLDER: the sources as they stand, with what is not committed yet.
copy_checkout() {
  mkdir -p "$1"
  git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --target-directory="$1"
}

# expect passes|fails TEXT COMMAND...: the command ends so, and prints that text.
expect() {
  local outcome=passes output
  output=$("${@:3}" 2>&1) || outcome=fails
  if [[ $outcome != "$1" || $output != *"$2"* ]]; then
    echo "$output"
    die "expected that '${*:3}' $1, and says: $2"
  fi
  echo "ok: $2"
}
