# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# GGML's formats against blocks that the gguf package dequantises.

python=$(python_folder gguf)
ensure "$python" "installing gguf from PyPI" install_python_packages gguf
"$python/bin/python" -B tests/oracles/ggml_cases.py "$work"
tools/bazel run //tests/oracles:replay -- "$work"
