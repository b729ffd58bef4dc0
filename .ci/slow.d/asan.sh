# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The tests under AddressSanitizer, which must catch an overflow in each language.

tools/bazel test --config=asan //tests/...
for language in rust cc; do
  tools/bazel run "//tests/asan:${language}_overflow"
  expect fails "AddressSanitizer: heap-buffer-overflow" tools/bazel run --config=asan "//tests/asan:${language}_overflow"
done
