# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# A kernel that drops the last steps of K must fail both the Rust and the GoogleTest suite.

copy_checkout "$work"
cd "$work" || exit
kernel=zendnnl/kernels/ukernel/src/tile/k_loop.rs
sed -i 's/in 0\.\.steps % /in 1..steps % /' "$kernel"
cmp -s "$kernel" "$root/$kernel" && die "the mutation no longer applies to $kernel"

for suite in //tests:operators //tests/gtest:matmul_test; do
  status=0
  tools/bazel test --test_output=summary "$suite" || status=$?
  [[ $status == 3 ]] || die "$suite exited with $status; 3 means that it was built and failed"
done

# An id that drifts from oneDNN's must break the build.
tools/bazel build //tests/onednn_ids:parity
sed -i 's/EltwiseMish = 0x33/EltwiseMish = 0x35/' zendnnl/base/src/algorithm.rs
! output=$(tools/bazel build //tests/onednn_ids:parity 2>&1) || die "a wrong id compiled"
[[ $output == *"dnnl_eltwise_mish has drifted"* ]] || die "the build failed for another reason: $output"
tools/bazel clean --expunge
