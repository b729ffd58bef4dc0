# shellcheck shell=bash
# The packages that write GPTQ, AWQ and compressed-tensors checkpoints.

# install_writers FOLDER PYTHON: they run on that PyTorch, and those with no wheel are built by its pinned setuptools.
install_writers() {
  check_may_fetch "$1"
  "$2/bin/python" -I -m pip install --quiet --root-user-action=ignore --no-deps --no-build-isolation \
    --target "$1" --require-hashes --requirement <(pins checkpoints)
}

# use_checkpoint_writers PYTHON: sets $writers to a folder for PYTHONPATH.
use_checkpoint_writers() {
  writers=$(python_folder checkpoints)
  ensure "$writers" "installing the writers of checkpoints from PyPI" install_writers "$1"
}
