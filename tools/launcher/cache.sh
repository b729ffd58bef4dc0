# shellcheck shell=bash
# The cache folder: reading pins, and filling its subfolders exactly once.

root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=$(readlink -m "${ZENDNNL_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/zendnnl}")

say() { printf 'zendnnl: %s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

# conda-forge's packages write their folder, unquoted, into scripts and compiler settings.
[[ $cache != *[[:space:]\"\'\\#]* ]] ||
  die "the cache folder '$cache' has a space, quote, backslash or '#' in its path. Set ZENDNNL_CACHE_DIR to one without."

digest() { sha256sum | cut -c1-12; }

# pins SECTION: the lines of that section of the lock file, each with a hash.
pins() {
  awk -v wanted="[$1]" '{ sub(/\r$/, "") } /^\[/ { section = $1; next } section == wanted && /./' "$root/third_party/pins.lock"
}

# pinned_suite SECTION: the Debian suite that its heading names.
pinned_suite() { awk -v wanted="[$1]" '$1 == wanted { print $3 }' "$root/third_party/pins.lock"; }

missing_commands() {
  local name missing=()
  for name; do
    command -v "$name" >/dev/null || missing+=("$name")
  done
  echo "${missing[*]}"
}

# check_may_fetch WHAT: whatever needs the network calls this first.
check_may_fetch() { [[ -z ${ZENDNNL_NO_FETCH:-} ]] || die "ZENDNNL_NO_FETCH is set, but $1 has yet to be fetched"; }

is_ready() { [[ -e $1/.ready ]]; }

# ensure FOLDER TITLE FUNCTION [ARGUMENT...]: has `FUNCTION FOLDER ARGUMENT...` fill FOLDER, unless it is ready.
# The stamp is written last, so whatever an interruption leaves behind is discarded. Children inherit
# the lock, so one that outlives a killed launcher still keeps the next launcher out.
ensure() {
  local folder=$1 title=$2 fill=$3
  is_ready "$folder" && return
  mkdir -p "$cache"
  (
    if ! flock --nonblock 9; then
      say "waiting for another set-up in $cache"
      flock 9
    fi
    is_ready "$folder" && exit
    say "$title"
    trap 'is_ready "$folder" || say "that step did not finish; the next run starts it afresh"' EXIT
    rm -rf "$folder"
    "$fill" "$folder" "${@:4}" </dev/null >&2
    touch "$folder/.ready"
  ) 9>"$cache/lock"
}

conda_folder() { echo "$cache/$1-$(pins "$1" | digest)"; }

# install_conda_packages FOLDER SECTION: exactly those files, with no solver. micromamba checks each hash.
install_conda_packages() {
  local channel downloads=$cache/downloads
  check_may_fetch "$1"
  channel=$(CONDA_CHANNELS=conda-forge micromamba info --json | grep -oP -m1 '"\K[^"]*conda-forge(?=/noarch")') ||
    die "micromamba's settings give no address for conda-forge"
  # A killed micromamba leaves half-unpacked packages that it would trust, so it always starts empty.
  rm -rf "$downloads"
  mkdir "$downloads"
  pins "$2" | awk -v channel="$channel" 'BEGIN { print "@EXPLICIT" } { print channel "/" $1 "#" $2 }' >"$downloads/list.txt"
  CONDA_PKGS_DIRS=$downloads/pkgs micromamba create --quiet --yes --root-prefix "$downloads" --prefix "$1" \
    --file "$downloads/list.txt"
  rm -rf "$downloads"
}

python_folder() { echo "$cache/$1-$({ pins "$1" && pins python; } | digest)"; }

# install_python_packages FOLDER SECTION: on a pinned Python, as each wheel is for one version of it.
install_python_packages() {
  install_conda_packages "$1" python
  "$1/bin/python" -I -m pip install --quiet --root-user-action=ignore --no-warn-script-location --no-deps \
    --require-hashes --requirement <(pins "$2")
}
