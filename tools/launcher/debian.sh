# shellcheck shell=bash
# Debian's packages: checked and unpacked, never installed.
# shellcheck disable=SC2154 # cache.sh sets $cache

debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

debian_mirror() {
  if [[ -n ${ZENDNNL_DEBIAN_MIRROR:-} ]]; then
    echo "$ZENDNNL_DEBIAN_MIRROR"
  else
    # shellcheck disable=SC2016 # apt expands the field
    apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '/\/debian\/$/ && !found++'
  fi
}

# Says at once all that a system such as Ubuntu lacks.
check_debian_access() {
  local needs=""
  [[ -n $(debian_mirror) ]] ||
    needs+=$'\n'"apt's sources name no Debian mirror. Set ZENDNNL_DEBIAN_MIRROR to the address of one."
  [[ -r $debian_keyring ]] || needs+=$'\n'"$debian_keyring is missing. Install the package debian-archive-keyring."
  [[ -z $needs ]] || die "cannot fetch the rule sets from Debian.$needs"
}

# private_apt STATE COMMAND ARGUMENT...: apt with its own sources and lists, which needs no root.
private_apt() {
  "$2" -qq -o "Dir::Etc::sourcelist=$1/sources.list" -o "Dir::Etc::sourceparts=$1/empty" \
    -o "Dir::Etc::preferencesparts=$1/empty" -o "Dir::State::lists=$1/lists" -o "Dir::State::status=/dev/null" \
    -o "Dir::Cache=$1/cache" -o "APT::Sandbox::User=$(id -un)" -o APT::Default-Release= \
    -o Acquire::Languages=none -o Acquire::Retries=3 "${@:3}"
}

pins_are_strict() {
  case ${ZENDNNL_STRICT_PINS:-0} in
    0) return 1 ;;
    1) return 0 ;;
    *) die "ZENDNNL_STRICT_PINS is '$ZENDNNL_STRICT_PINS'; expected 0 or 1" ;;
  esac
}

# read_debian_index STATE deb|deb-src SUITE
read_debian_index() {
  local mirror target=Packages
  mirror=$(debian_mirror)
  [[ $2 == deb ]] || target=Sources
  mkdir -p "$1"/{lists/partial,cache/archives/partial,empty}
  echo "$2 [arch=amd64 target=$target signed-by=$debian_keyring] $mirror $3 main" >"$1/sources.list"
  private_apt "$1" apt-get update --error-on=any ||
    die "cannot read a signed index of Debian $3 from $mirror. ZENDNNL_DEBIAN_MIRROR chooses another mirror."
}

debian_folder() { echo "$cache/$1-$(pins "$1" | digest)"; }

# use_debian_packages SECTION TITLE: fills the section's folder, and says which pins Debian has moved on from.
use_debian_packages() {
  ensure "$(debian_folder "$1")" "$2" unpack_debian_packages "$1"
  report_replaced_pins "$(debian_folder "$1")"
}

# unpack_debian_packages FOLDER SECTION
unpack_debian_packages() {
  local folder=$1 state=$1/apt suite name version sha256 offered found
  check_may_fetch "$folder"
  suite=$(pinned_suite "$2")
  read_debian_index "$state" deb "$suite"

  while read -r name version sha256; do
    offered=$(private_apt "$state" apt-cache madison "$name" | awk '{ print $3 }')
    [[ -n $offered ]] || die "Debian $suite has no package $name. Run: tools/pins $2"
    if grep -qxF "$version" <<<"$offered"; then
      (cd "$state" && private_apt "$state" apt-get download "$name=$version")
      found=$(sha256sum "$state/$name"_*.deb)
      [[ ${found%% *} == "$sha256" ]] || die "$name $version has SHA-256 ${found%% *}, but its pin says $sha256"
    else
      echo "$name is pinned at $version, but Debian $suite has moved on to ${offered%%$'\n'*}" >>"$folder/replaced"
      if pins_are_strict; then report_replaced_pins "$folder"; fi
      (cd "$state" && private_apt "$state" apt-get download "$name")
    fi
    dpkg-deb --extract "$state/$name"_*.deb "$folder"
  done < <(pins "$2")
  rm -rf "$state"
}

# report_replaced_pins FOLDER: runs at every start, as an earlier and laxer one may have filled the folder.
report_replaced_pins() {
  local line strict=false
  if pins_are_strict; then strict=true; fi
  [[ -e $1/replaced ]] || return 0
  while read -r line; do
    if $strict; then die "$line, and ZENDNNL_STRICT_PINS=1 refuses it. tools/pins moves the pins."; fi
    say "WARNING: $line. This build uses that, as signed by Debian. tools/pins moves the pins."
  done <"$1/replaced"
}
