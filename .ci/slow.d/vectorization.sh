# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The machine code for Arm is sound, and a tile that loses an inline attribute is caught.

tools/zendnnl_build.sh --check-vectorization --platform linux-arm64

copy_checkout "$work"
cd "$work" || exit
kernel=zendnnl/kernels/ukernel/src/tile/k_loop.rs
sed -i -z 's/#\[inline(always)\]\n *\(unsafe fn step\)/\1/' "$kernel"
cmp -s "$kernel" "$root/$kernel" && die "the mutation no longer applies to $kernel"
expect fails "has 0 vector products in its inner loop" tools/zendnnl_build.sh --check-vectorization --chip-extension avx2
tools/bazel clean --expunge
