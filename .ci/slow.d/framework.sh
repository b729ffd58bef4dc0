# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# A standalone archive holds an injected static library. One that a CMake framework builds leaves it to that.

install_prebuilt_backends
symbols() { nm "$1/zendnnl/lib/libzendnnl_archive.a" | grep -w libxsmm_smmdispatch; }

tools/zendnnl_build.sh --zendnnl --inject-libxsmm "$prebuilt_xsmm" --install-prefix "$work/standalone"
expect passes " t libxsmm_smmdispatch" symbols "$work/standalone"
runs_alone "$work/standalone"

PATH=$(conda_folder consumers)/bin:$PATH
CC=gcc cmake -G Ninja -S tests/install/framework -B "$work/framework" -DZENDNNL_LIBXSMM_INJECT_DIR="$prebuilt_xsmm"
ninja -C "$work/framework"
expect passes " U libxsmm_smmdispatch" symbols "$work/framework/zendnnl-install"
"$work/framework/engine"
