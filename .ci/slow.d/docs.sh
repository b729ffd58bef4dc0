# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The commands of the README and the docs that no other check runs, as they are written, in a new checkout.

# shellcheck source=tools/launcher/llama.sh
source tools/launcher/llama.sh

install_prebuilt_backends
ONEDNN_PREFIX=$prebuilt
copy_checkout "$work/checkout"
cd "$work/checkout" || exit
echo "build --disk_cache=$work/results" >user.bazelrc
echo "up, 768, 3072" >layers.txt
# A grey square. Pictures are known by their contents, and not by their names.
base64 -d >photo.jpg <<<iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==

tools/bazel run //tools/benchdnn
tools/bazel run //tools/benchdnn -- --m=128 --k=768 --n=3072 --bias=true --post_ops=gelu_erf
tools/bazel run //tools/benchdnn -- --op=matmul --input_model_file=layers.txt --m=16 --iters=5
tools/bazel run //tools/benchdnn -- --scaling --cache_mode=warm
tools/bazel run //tools/benchdnn -- --info
tools/bazel run //tools/benchdnn -- --help

tools/fetch_model sentence-transformers/all-MiniLM-L6-v2
tools/bazel run //examples/models:embed -- "A cat sleeps." "A kitten naps." "Rates rose."
tools/fetch_model HuggingFaceTB/SmolLM2-135M-Instruct
tools/bazel run //examples/models:generate -- "Why is the sky blue?" --weights=int8
tools/fetch_model microsoft/resnet-50
tools/bazel run //examples/models:classify -- photo.jpg

tools/peers/run
ZENDNNL_MAX_ISA=avx2 tools/peers/run 128x768x3072
tools/peers/run --details bf16:16x4096x4096 causal:32x1024x128
tools/llama/run bench
tools/bazel run //tools/benches:growth
tools/bazel run //tools/benches:matmul -- f32_f32/32x32x32

(
  export ZENDNNL_CACHE_DIR=$cache HOME=$work
  tools/bazel run //:install_library -- ~/zendnnl-install
  llama=$(conda_folder llama-conda) python=$(python_folder pytorch)
  ensure "$llama" "installing llama.cpp from conda-forge" install_conda_packages llama-conda
  ensure "$python" "installing PyTorch and transformers from PyPI" install_python_packages pytorch
  # There is no such model, so the server ends once it has loaded the plug-in.
  serve() { LD_PRELOAD=~/zendnnl-install/zendnnl/lib/libggml-zendnnl.so llama-server -m model.gguf; }
  PATH=$llama/bin:$PATH expect fails "zendnnl: running" serve
  unpack_llama "$work" "$python"
  LLAMA_CPP=$work/llama.cpp
  tools/bazel run //:install_library --repo_env=ZENDNNL_GGML_DIR="$LLAMA_CPP/ggml" -- ~/zendnnl-install
  PATH=$llama/bin:$PATH expect fails "zendnnl: not used" serve
  tools/zendnnl_build.sh --zendnnl --benchdnn --install-prefix ~/zendnnl-install
)
tools/zendnnl_build.sh --packaging deb

tools/bazel run --config=libxsmm //tools/benchdnn -- --backend=libxsmm --m=32 --k=64 --n=64
tools/bazel test --config=libxsmm --config=onednn-inject --repo_env=ZENDNNL_ONEDNN_INJECT_DIR="$ONEDNN_PREFIX" //tests:operators
tools/zendnnl_build.sh --zendnnl --platform linux-arm64
tools/bazel clean --expunge
