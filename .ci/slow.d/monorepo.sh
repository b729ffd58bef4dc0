# shellcheck shell=bash
# Another module that depends on this one, with toolchains and crates of its own. .ci/run has GCC.

for case in clang zig old-rust own-crates; do
  tests/monorepo/check $case
done
