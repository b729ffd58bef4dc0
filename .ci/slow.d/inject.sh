# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The back ends that are linked from install folders, under Bazel and under Cargo.

install_prebuilt_backends
pytorch=$(python_folder pytorch)
ensure "$pytorch" "installing PyTorch from PyPI" install_python_packages pytorch

# oneDNN is shared, in lib64, behind links and in a folder with a space. BLIS is shared here, and static below.
mkdir -p "$work/one dnn" "$work/blis/lib/x86_64-linux-gnu"
ln -s "$prebuilt/lib" "$work/one dnn/lib64"
ln -s "$prebuilt"/lib/libblis.so* "$work/blis/lib/x86_64-linux-gnu"
for folder in "one dnn" blis; do ln -s "$prebuilt/include" "$work/$folder"; done
ZENDNNL_FBGEMM_INJECT_DIR=$("$pytorch/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch
export ZENDNNL_FBGEMM_INJECT_DIR ZENDNNL_AMDBLIS_INJECT_DIR=$work/blis ZENDNNL_LIBXSMM_INJECT_DIR=$prebuilt_xsmm
onednn=(--//third_party/onednn:mode=inject "--repo_env=ZENDNNL_ONEDNN_INJECT_DIR=$work/one dnn")
injected=("${onednn[@]}" --config=amdblis-inject --config=libxsmm-inject)
# PyTorch would load the machine's libstdc++, which may be too old for this oneDNN.
test_backends "${injected[@]}" --config=fbgemm-inject --test_env=LD_PRELOAD="$prebuilt/lib/libstdc++.so.6"
export ZENDNNL_AMDBLIS_INJECT_DIR=$prebuilt
tools/bazel run "${injected[@]}" //:install_library -- "$work/tree"
expect passes "3 back ends ran" runs_alone "$work/tree"

build() { tools/bazel build --config=onednn-inject "--repo_env=ZENDNNL_ONEDNN_INJECT_DIR=$1" //zendnnl:all; }
expect fails "--repo_env=ZENDNNL_ONEDNN_INJECT_DIR=DIR" build ""
expect fails "$work/old/include/oneapi/dnnl/dnnl_version.h" build "$work/old"
install -D <(echo "#define DNNL_VERSION_MAJOR 2") "$work/old/include/oneapi/dnnl/dnnl_version.h"
expect fails "expected oneDNN of major version 3, found '2'" build "$work/old"
sed -i s/2/3/ "$work/old/include/oneapi/dnnl/dnnl_version.h"
expect fails "$work/old/lib64/libdnnl.so" build "$work/old"
expect fails "expected off, inject" tools/bazel build --//third_party/fbgemm:mode=download //zendnnl:all

LIBCLANG_PATH=$(conda_folder clang)/lib
export LIBCLANG_PATH
ZENDNNL_ONEDNN_INJECT_DIR="$work/one dnn" LD_LIBRARY_PATH=$prebuilt/lib:$ZENDNNL_FBGEMM_INJECT_DIR/lib \
  cargo test --locked --package zendnnl-tests --test operators --features amdblis,fbgemm,libxsmm,onednn
ZENDNNL_ONEDNN_INJECT_DIR=$work/none expect fails "$work/none/include" cargo check --package zendnnl --features onednn
