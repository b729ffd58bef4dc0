# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# GPTQ, AWQ, compressed-tensors and FP8 against layers that their own packages pack and dequantise.

# shellcheck source=tools/launcher/checkpoints.sh
source tools/launcher/checkpoints.sh
python=$(python_folder pytorch)
ensure "$python" "installing PyTorch and transformers from PyPI" install_python_packages pytorch

use_checkpoint_writers "$python"
PYTHONPATH=$writers "$python/bin/python" -B tests/oracles/checkpoint_cases.py "$work"
tools/bazel run //tests/oracles:replay -- "$work"
