# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# llama.cpp's ZenDNN back end on the installed library: its own tests of back ends, weights that change, and a real model.

# shellcheck source=tools/launcher/llama.sh
source tools/launcher/llama.sh

python=$(python_folder pytorch) consumers=$(conda_folder consumers)
ensure "$python" "installing PyTorch and transformers from PyPI" install_python_packages pytorch
ensure "$consumers" "installing CMake, Ninja and pkg-config from conda-forge" install_conda_packages consumers
PATH=$consumers/bin:$PATH

unpack_llama "$work" "$python"
tools/bazel run //:install_library -- "$work/prefix"

configure_llama "$work/llama.cpp" "$work/with" -DGGML_ZENDNN=ON -DZENDNN_ROOT="$work/prefix"
ninja --quiet -C "$work/with" test-backend-ops llama-perplexity llama-bench
# The same programs run without the back end when they find this ggml first.
configure_llama "$work/llama.cpp" "$work/without"
ninja --quiet -C "$work/without" ggml

# For Q8_0 its back end steps through a batch of f32 activations by Q8_0's row size, and so passes wrong addresses.
# A control, in which only that line is mended, shows that this is why those cases fail.
back_end=$work/llama.cpp/ggml/src/ggml-zendnn/ggml-zendnn.cpp
sed -i.original 's/\(row_size = ggml_row_size(\)\(vec_dot_type, ne10)\)/\1src0->type == GGML_TYPE_Q8_0 ? GGML_TYPE_F32 : \2/' "$back_end"
ninja --quiet -C "$work/with" ggml-zendnn
mkdir -p "$work/control/bin"
cp -a "$work"/with/bin/libggml-zendnn.so* "$work/control/bin"
cp "$back_end.original" "$back_end"
ninja --quiet -C "$work/with" ggml-zendnn

g++ -std=c++17 -O1 -Wall -Werror tests/oracles/llama_logits.cc -o "$work/llama_logits" \
  -isystem "$work/llama.cpp/include" -isystem "$work/llama.cpp/ggml/include" \
  -L "$work/with/bin" "-Wl,-rpath,$work/with/bin" -lllama
PYTHONPATH=$work/llama.cpp/gguf-py "$python/bin/python" tests/oracles/llama_changes.py "$work"

tools/fetch_model HuggingFaceTB/SmolLM2-135M-Instruct "$work/model"
for format in f32 bf16 q8_0; do
  "$python/bin/python" "$work/llama.cpp/convert_hf_to_gguf.py" "$work/model" --outtype "$format" \
    --outfile "$work/$format.gguf" 2>"$work/log" || die "$(<"$work/log")"
done
"$python/bin/python" tests/oracles/llama_cpp.py "$work"
