"""Each way to install the package, into a new environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
TOOLS = Path(sys.executable).parent
PROGRAM = """
import importlib.metadata, importlib.resources, numpy, zendnnl
assert zendnnl.matmul(numpy.float32([[1, 2]]), numpy.float32([[3], [4]])) == 11
assert zendnnl.__version__ == importlib.metadata.version("zendnnl")
assert importlib.metadata.entry_points(group="torch_dynamo_backends")["zendnnl"].attr == "backend"
assert all((importlib.resources.files("zendnnl") / name).is_file() for name in ["py.typed", "_native.pyi"])
"""


def run(*command, folder, **changes):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        command, cwd=folder, env=environment | changes, check=True, stdout=subprocess.PIPE
    ).stdout


def wheel(_):
    (path,) = (ROOT / "target/wheels").glob("zendnnl-*-cp311-abi3-manylinux_2_28_*.whl")
    return path


def source_package(folder):
    run(TOOLS / "maturin", "sdist", "--out", folder, folder=ROOT)
    (path,) = folder.glob("*.tar.gz")
    return path


def git_url(folder):
    """Of the sources as they stand, with what is not committed yet."""
    for name in (
        run("git", "ls-files", "--cached", "--others", "--exclude-standard", folder=ROOT)
        .decode()
        .splitlines()
    ):
        (folder / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "repository" / name)
    for command in ["init"], ["add", "."], ["commit", "--message=Sources"]:
        run("git", "-c", "user.name=test", "-c", "user.email=test", *command, folder=folder / "repository")
    return f"git+file://{folder}/repository"


@pytest.mark.parametrize("source", [wheel, source_package, git_url])
def test_pip_installs_it(source, tmp_path):
    venv.create(tmp_path / "environment", with_pip=True, symlinks=True)
    python = tmp_path / "environment/bin/python"
    # The instruction sets have no bearing on this, and take most of the time to compile.
    rust = {
        "RUSTFLAGS": '--cfg=zendnnl_without="avx2"',
        "PATH": f"{Path(os.environ['CARGO']).parent}:{os.environ['PATH']}",
    }
    run(python, "-m", "pip", "install", "--no-cache-dir", source(tmp_path), folder=tmp_path, **rust)
    run(python, "-c", PROGRAM, folder=tmp_path)


def test_bazel_builds_it(tmp_path):
    run(
        "tools/bazel",
        "build",
        "//zendnnl/python",
        "//zendnnl/python:extension",
        "//zendnnl/python:metadata",
        folder=ROOT,
    )
    # A py_binary would see the sources and what is built in one tree.
    shutil.copytree(ROOT / "zendnnl/python/zendnnl", tmp_path / "zendnnl")
    for built in (ROOT / "bazel-bin/zendnnl/python").glob("zendnnl*"):
        shutil.copytree(built, tmp_path / built.name, dirs_exist_ok=True)
    run(sys.executable, "-c", PROGRAM, folder=tmp_path)
