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

# pins SECTION: the lines of that section, without comments.
pins() {
  awk -v wanted="[$1]" '
    { sub(/#.*/, ""); sub(/\r$/, ""); $1 = $1 }
    /^\[/ { section = $0; next }
    section == wanted && /./' "$root/third_party/pins.txt"
}

missing_commands() {
  local name missing=()
  for name; do
    command -v "$name" >/dev/null || missing+=("$name")
  done
  echo "${missing[*]}"
}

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

# install_conda_packages FOLDER SECTION
install_conda_packages() {
  local packages downloads=$cache/downloads
  mapfile -t packages < <(pins "$2")
  # A killed micromamba leaves half-unpacked packages that it would trust, so it always starts empty.
  rm -rf "$downloads"
  CONDA_PKGS_DIRS=$downloads/pkgs micromamba create --quiet --yes --root-prefix "$downloads" --prefix "$1" \
    --override-channels --channel conda-forge "${packages[@]}"
  rm -rf "$downloads"
}

python_folder() { echo "$cache/$1-$({ pins "$1" && python3 --version; } | digest)"; }

# install_python_packages FOLDER SECTION
install_python_packages() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --requirement <(pins "$2")
}
