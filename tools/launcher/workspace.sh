# shellcheck shell=bash
# What the caller's workspace asks for. It may be another one, which depends on zendnnl.
# shellcheck disable=SC2154 # cache.sh sets $root

workspace=$PWD
while [[ -n $workspace && ! -e $workspace/MODULE.bazel ]]; do workspace=${workspace%/*}; done
workspace=${workspace:-$root}

# in_module PATTERN: what it matches in MODULE.bazel, once comments and spaces are out and all quotes are double.
in_module() { sed "s/#.*//; s/'/\"/g" "$workspace/MODULE.bazel" | tr -d '[:space:]' | grep -oP "$1" || true; }

asked_modules() { in_module 'bazel_dep\([^)]*?\bname="\K[^"]+'; }

# The versions of Rust that it names, other than the pinned one. A list that is given as a variable cannot be read
# here, so the variable's name is printed, and counts as another version.
other_rust() {
  in_module 'toolchain\([^)]*?\bversions=(\[\K[^]]*|\K\w+)' | grep -oP '[^",]+' |
    grep -vxF "$(pins conda | grep -oP '/rust-\K[0-9.]+')" || true
}

# Whether the pinned rule sets and toolchains take the place of those that the workspace's registries would give.
wants_stand_ins() {
  local own
  case ${ZENDNNL_STAND_INS:-} in
    0) return 1 ;;
    1) return 0 ;;
    "") ;;
    *) die "ZENDNNL_STAND_INS is '$ZENDNNL_STAND_INS'; expected 0 or 1" ;;
  esac
  [[ ! $workspace -ef $root ]] || return 0
  own=$(
    asked_modules | grep -vxE 'zendnnl|googletest|platforms|bazel_(features|skylib)|rules_(cc|java|license|proto|python|rust)'
    other_rust | sed 's/^/Rust /'
    in_module 'include\("\K[^"]+'
  )
  [[ -n $own ]] || return 0
  say "this workspace asks for ${own//$'\n'/, }, so all its modules and toolchains are its own." \
    "If its registries lack the rule sets, set ZENDNNL_STAND_INS=1."
  return 1
}
