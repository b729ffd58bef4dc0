#!/usr/bin/env bash
# Bazel's lcov merger, for tests that mix Rust's counters with GCC's. Its own collectors know one language each.
# With --coverage_dir it reads the counts of one test, and with --reports_file it adds up the tests' reports.
set -euo pipefail
shopt -s globstar nullglob

counts="" reports="" output=""
for argument; do
  case $argument in
    --coverage_dir=*) counts=${argument#*=} ;;
    --reports_file=*) reports=${argument#*=} ;;
    --output_file=*) output=${argument#*=} ;;
  esac
done

rust_lines() {
  local profiles=("$counts"/*.profraw) objects=() file
  [[ ${#profiles[@]} -gt 0 ]] || return 0
  # A test may also run a program or a library that it depends on.
  while read -r file; do
    ! grep -qF __llvm_covmap "$file" || objects+=(--object "$file")
  done < <(find -L "$TEST_SRCDIR/$TEST_WORKSPACE" -type f -executable)
  "@LLVM_PROFDATA@" merge --sparse --output "$counts/all.profdata" "${profiles[@]}"
  "@LLVM_COV@" export --format=lcov --skip-functions --skip-branches --instr-profile "$counts/all.profdata" "${objects[@]}"
}

cc_lines() {
  local file notes
  for file in "$counts"/**/*.gcda; do
    # gcov wants each file of counts beside the notes that the compiler left. Only our own files have those here.
    notes=${file#"$counts/"} notes=${notes%.gcda}.gcno
    [[ -e $notes ]] || continue
    cp --force "$notes" "${file%/*}"
    # A line of a template is listed once in sum, and then again for each instance.
    "$COVERAGE_GCOV_PATH" --stdout "$file" 2>/dev/null | awk -F : '
      $2 == 0 && $3 == "Source" { print "SF:" $4; delete seen }
      $1 ~ /^ *([0-9]+\*?|#####|=====)$/ && !seen[$2]++ { print "DA:" $2 + 0 "," $1 + 0 }'
  done
}

# Adds up the counts of each line, for the product's files, by their paths in the checkout.
add_up() {
  awk -F '[:,]' '
    /^SF:/ {
      file = substr($0, 4)
      sub(/^.*\/_virtual_includes\/headers\//, "zendnnl/capi/include/", file)
      sub(/^(.*\/execroot\/[^\/]+|\/proc\/self\/cwd|\.)\//, "", file)
    }
    /^DA:/ && file ~ /^(zendnnl|tools)\// { hits[file " " $2] += $3 }
    END { for (line in hits) printf "%s %.0f\n", line, hits[line] }' |
    LC_ALL=C sort -k1,1 -k2,2n | awk '
    function close_file() { if (file) print "LH:" hit "\nLF:" found "\nend_of_record" }
    $1 != file { close_file(); file = $1; hit = found = 0; print "SF:" file }
    { print "DA:" $2 "," $3; found++; hit += $3 > 0 }
    END { close_file() }'
}

if [[ -n $counts ]]; then
  {
    rust_lines
    cc_lines
  } | add_up >"$output"
else
  xargs --arg-file="$reports" cat | add_up >"$output"
fi
