# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# Each operator against PyTorch's, and expert layers and the model examples against transformers.

python=$(python_folder pytorch)
ensure "$python" "installing PyTorch and transformers from PyPI" install_python_packages pytorch

mkdir "$work/cases"
"$python/bin/python" tests/oracles/pytorch_cases.py "$work/cases"
"$python/bin/python" tests/oracles/serving_cases.py "$work/cases"
tools/bazel run //tests/oracles:replay -- "$work/cases"

for model in sentence-transformers/all-MiniLM-L6-v2 HuggingFaceTB/SmolLM2-135M-Instruct microsoft/resnet-50; do
  tools/fetch_model "$model" "$work/${model##*/}"
done
tools/bazel build //examples/models:all
"$python/bin/python" tests/oracles/pytorch_models.py bazel-bin/examples/models "$work"
