#!/usr/bin/env bash
# Lays out the install tree. It runs among its runfiles.
set -euo pipefail

usage="usage: tools/bazel run //:install -- [--library-only] [--empty-deps] PREFIX

  --library-only  only zendnnl/ and deps/: no examples, tests, benchdnn or Doxygen pages
  --empty-deps    also empty archives in the places of ZenDNN's dependencies, for builds that name those"

die() {
  printf 'zendnnl: error: %s\n' "$*" >&2
  exit 1
}

# Each line has a built file or folder, and its place in the tree.
files() {
  cat <<'EOF'
@FILES@
EOF
}

is_library_only=false has_empty_deps=false prefixes=()
for argument; do
  case $argument in
    --library-only) is_library_only=true ;;
    --empty-deps) has_empty_deps=true ;;
    -h | --help) echo "$usage" && exit ;;
    -*) die "unknown option '$argument'"$'\n'"$usage" ;;
    *) prefixes+=("$argument") ;;
  esac
done
[[ ${#prefixes[@]} -eq 1 && -n ${prefixes[0]} ]] || die "expected one folder, found '${prefixes[*]}'"$'\n'"$usage"
prefix=$(cd "${BUILD_WORKING_DIRECTORY:-.}" && realpath --canonicalize-missing -- "${prefixes[0]}")

# All is copied aside and then renamed. So a full disk leaves the old tree whole, and a program that has the
# old library loaded keeps running.
mkdir -p "$prefix/deps" || die "cannot install into '$prefix'"
stage=$(mktemp -d "$prefix/.installing.XXXXXX") || die "cannot install into '$prefix'"
trap 'rm -rf "$stage"' EXIT

while read -r built place; do
  [[ $place == zendnnl/* || $place == deps/* ]] || ! $is_library_only || continue
  mkdir -p "$(dirname "$stage/$place")"
  cp --recursive --dereference --no-preserve=mode "$built" "$stage/$place"
  [[ $place == *.a || $place == doxygen/* || ! -x $built ]] || chmod +x "$stage/$place"
  # The linker looks for this name, and so do programs that were linked before the soname had a version.
  [[ $place != zendnnl/lib/*.so.* ]] || ln -s "${place##*/}" "$stage/${place%.*}"
done < <(files)

if $has_empty_deps; then
  # Some of these are in CMake's CMAKE_INSTALL_LIBDIR, which differs between systems.
  for archive in aoclutils/lib{,64}/lib{aoclutils,au_cpuid}.a aocldlp/lib/libaocl-dlp.a onednn/lib{,64}/libdnnl.a \
    libxsmm/lib/libxsmm{,ext,noblas}.a; do
    mkdir -p "$(dirname "$stage/deps/$archive")"
    [[ -e $prefix/deps/$archive ]] || echo '!<arch>' >"$stage/deps/$archive"
  done
fi

cd "$stage"
find . -type d -print0 | (cd "$prefix" && xargs -0 mkdir -p) || die "cannot install into '$prefix'"
# Links come last, so that none points to a file that is not there yet.
while IFS= read -r -d '' file; do
  # What has not changed keeps its date, so that nothing that uses it is rebuilt.
  [[ -L $file ]] || ! cmp --silent "$file" "$prefix/$file" || continue
  mv --force --no-target-directory "$file" "$prefix/$file"
done < <(find . -type f -print0 && find . -type l -print0)
printf 'zendnnl: installed into %s\n' "$prefix" >&2
