# shellcheck shell=bash
# Each stress case 100 times in a row, also beside PyTorch's OpenMP threads.

tests/stress/run 100
tools/bazel test --runs_per_test=100 //tests/stress:neighbour

python=$(python_folder pytorch)
ensure "$python" "installing PyTorch and transformers from PyPI" install_python_packages pytorch
PYTHON=$python/bin/python tests/stress/run 100 pytorch
