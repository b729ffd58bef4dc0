# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# A debug build, and one with the machine's own compiler.

tools/zendnnl_build.sh --zendnnl --debug --install-prefix "$work/debug"
expect passes zendnnl/capi/src readelf --debug-dump=rawline "$work/debug/zendnnl/lib/libzendnnl.so"
tools/bazel test --config=debug //examples:direct_api

expect passes "leaving the hermetic toolchain" tools/zendnnl_build.sh --zendnnl --cc gcc --install-prefix "$work/host"
expect passes "$(gcc -dumpfullversion)" readelf --string-dump=.comment "$work/host/zendnnl/lib/libzendnnl.so"
