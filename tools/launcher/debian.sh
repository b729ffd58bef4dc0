# shellcheck shell=bash
# Debian's packages: checked and unpacked, never installed.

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

# unpack_debian_packages FOLDER SECTION SUITE
unpack_debian_packages() {
  local folder=$1 state=$1/apt suite=$3 name version sha256 offered found
  read_debian_index "$state" deb "$suite"

  while read -r name version sha256; do
    offered=$(private_apt "$state" apt-cache madison "$name" | awk '{ print $3 }')
    [[ -n $offered ]] || die "Debian $suite has no package $name"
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

# unpack_debian_programs FOLDER SECTION SUITE: likewise, over all that the packages depend on.
unpack_debian_programs() {
  local state=$1/apt names archive
  mapfile -t names < <(pins "$2" | cut -d ' ' -f 1)
  read_debian_index "$state" deb "$3"
  private_apt "$state" apt-get install --download-only --yes --no-install-recommends -o Debug::NoLocking=1 "${names[@]}"
  for archive in "$state"/cache/archives/*.deb; do
    dpkg-deb --extract "$archive" "$1"
  done
  unpack_debian_packages "$@"
}

# report_replaced_pins FOLDER: runs at every start, as an earlier and laxer one may have filled the folder.
report_replaced_pins() {
  local line strict=false
  if pins_are_strict; then strict=true; fi
  [[ -e $1/replaced ]] || return 0
  while read -r line; do
    if $strict; then die "$line, and ZENDNNL_STRICT_PINS=1 refuses it. Update third_party/pins.txt."; fi
    say "warning: $line; using that, as signed by Debian"
  done <"$1/replaced"
}
