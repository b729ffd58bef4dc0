# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The device header: its ids, its functions on PoCL and on the host, and that it compiles for CUDA.

pocl=$(conda_folder pocl)
ensure "$pocl" "installing PoCL from conda-forge" install_conda_packages pocl
install_prebuilt_backends
(
  export ZENDNNL_CACHE_DIR=$cache HOME=$work
  tools/zendnnl_build.sh --chip opencl --install-prefix ~/zendnnl-opencl
  tools/zendnnl_build.sh --chip cuda --compute 80,90 --install-prefix ~/zendnnl-cuda
)
test -s "$work/zendnnl-cuda/zendnnl/lib/zendnnl_chain.fatbin"
expect fails "'12' is not supported" tools/cuda/install "$work/zendnnl-cuda" 12
tree=$work/zendnnl-opencl/zendnnl

step "An id that differs does not compile"
compile() { g++ -fsyntax-only -Wall -Werror -DZENDNNL_CHECK_ONEDNN_IDS -I "$1" -I "$prebuilt/include" tests/gpu/host.cc; }
compile "$tree/include"
cp -r "$tree/include" "$work/drifted"
sed -i 's/0x33)/0x35)/' "$work/drifted/zendnnl_device.h"
expect fails "ELTWISE_MISH differs from zendnnl.h" compile "$work/drifted"
sed -i 's/MISH = 0x33/MISH = 0x35/' "$work/drifted/zendnnl.h"
expect fails "ELTWISE_MISH differs from oneDNN" compile "$work/drifted"

step "The C interface, and machines that cannot run it"
link=(-Wall -Werror -I "$tree/include" -L "$tree/lib" "-Wl,-rpath,$tree/lib" -lzendnnl_opencl)
gcc tests/gpu/no_queue.c -o "$work/no_queue" "${link[@]}"
link+=(-I "$pocl/include" -L "$pocl/lib" -lOpenCL)
gcc examples/gpu/gated_activation.c -o "$work/example" "${link[@]}"
gcc tests/gpu/buffers.c -o "$work/buffers" "${link[@]}"
on_pocl() { POCL_CACHE_DIR=$work/pocl OCL_ICD_VENDORS=$pocl/etc/OpenCL/vendors LD_LIBRARY_PATH=$pocl/lib "$@"; }
if [[ $(/sbin/ldconfig -p) == *libOpenCL* ]]; then
  echo "SKIPPED: a missing driver, as this machine has one"
else
  expect passes "UNSUPPORTED: unsupported machine: expected an OpenCL driver" "$work/no_queue"
fi
mkdir "$work/no-vendors"
expect passes "UNSUPPORTED: unsupported machine: expected an OpenCL device" \
  on_pocl env OCL_ICD_VENDORS="$work/no-vendors" "$work/no_queue"
expect passes "INVALID: invalid queue" on_pocl "$work/no_queue"
expect passes "-0.5379 0.0000 1.4621 10.0000" on_pocl "$work/example"
on_pocl "$work/buffers"

step "Every function against the reference"
g++ -O2 -mfma -Wall -Werror -I "$tree/include" tests/gpu/inlined.cc -o "$work/inlined"
"$work/inlined"
tools/bazel build //tests/gpu:sweep //tests/gpu:libhost.so
on_pocl bazel-bin/tests/gpu/sweep --step 1021
bazel-bin/tests/gpu/sweep --step 4093 --host bazel-bin/tests/gpu/libhost.so
