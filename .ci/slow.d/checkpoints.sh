# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# GPTQ, AWQ, compressed-tensors and FP8 against layers that their own packages pack and dequantise.

python=$(python_folder pytorch)
ensure "$python" "installing PyTorch and transformers from PyPI" install_python_packages pytorch

# They run on that PyTorch, and those with no wheel are built by its pinned setuptools.
install_writers() {
  check_may_fetch "$1"
  "$python/bin/python" -I -m pip install --quiet --root-user-action=ignore --no-deps --no-build-isolation \
    --target "$1" --require-hashes --requirement <(pins checkpoints)
}

writers=$(python_folder checkpoints)
ensure "$writers" "installing the writers of checkpoints from PyPI" install_writers
PYTHONPATH=$writers "$python/bin/python" -B tests/oracles/checkpoint_cases.py "$work"
tools/bazel run //tests/oracles:replay -- "$work"
