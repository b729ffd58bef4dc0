# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# Ten minutes of ever-new weights from eight callers.

tools/bazel build //tests/stress:host //zendnnl:libzendnnl.so
cp bazel-bin/tests/stress/host bazel-bin/zendnnl/libzendnnl.so "$work"
"$work/host" "$work/libzendnnl.so" soak 600
