"""How the plug-in gets into a program, and when it stays out."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness.driver import PLUGIN, PRELOADED, WITH_PLUGIN, Build, Driver
from harness.models import Shape, quantized, random_model


def logits(driver):
    return driver.load(quantized(random_model(Shape()), "q4_0")).start().decode(40)


def mapped_library(driver, name):
    return Path(re.search(rf"/.*{name}\.so.*", Path(f"/proc/{driver.process.pid}/maps").read_text())[0])


def test_it_loads_from_beside_the_program_and_may_be_named_as_well(build, ours, tmp_path):
    shutil.copytree(build.driver.parent, tmp_path / "bin", symlinks=True)
    (tmp_path / "bin/libggml-zendnn.so").symlink_to(PLUGIN)
    for variables in {}, WITH_PLUGIN:
        with Driver(replace(build, driver=tmp_path / "bin/driver"), variables) as beside:
            assert np.array_equal(logits(beside), logits(ours))


def test_preloading_gives_the_same(build, ours):
    for variables in PRELOADED, PRELOADED | WITH_PLUGIN:
        with Driver(build, variables) as preloaded:
            assert np.array_equal(logits(preloaded), logits(ours))


def test_preloading_reaches_a_program_that_loads_no_back_ends_and_leaves_others_alone():
    def output(*command):
        return subprocess.run(
            command, env=os.environ | PRELOADED, capture_output=True, text=True, check=False
        )

    assert "zendnnl: running" in output(Build.named("conda").programs / "llama-server", "-m", "none").stderr
    assert (done := output("echo", "hello")).stdout == "hello\n" and not done.stderr


def test_preloading_does_no_harm_to_a_library_whose_symbols_are_not_global(build):
    """Python calls the library's own function. That calls ours only if it has back ends to load."""
    program = "import ctypes, sys; llama = ctypes.CDLL(sys.argv[1]); llama.llama_backend_init()"
    program += "; print(bool(llama.ggml_backend_reg_by_name(b'CPU')), bool(llama.ggml_backend_reg_by_name(b'CPU_zendnnl')))"
    with Driver(build, {}) as driver:
        library = mapped_library(driver, "libllama")
    # A modular ggml also looks for its back ends in the current folder.
    variables = os.environ | PRELOADED | {"LD_LIBRARY_PATH": str(library.parent)}
    output = subprocess.check_output(
        [sys.executable, "-c", program, library], env=variables, cwd=build.driver.parent
    )
    is_modular = (build.driver.parent / "libggml-cpu.so").exists()
    assert output.decode().split() == ["True", str(is_modular)]


def test_a_second_copy_changes_nothing(build, ours, tmp_path):
    shutil.copytree(build.driver.parent, tmp_path / "bin", symlinks=True)
    shutil.copy(PLUGIN, tmp_path / "bin/libggml-zendnn.so")
    with Driver(replace(build, driver=tmp_path / "bin/driver"), WITH_PLUGIN) as both:
        assert np.array_equal(logits(both), logits(ours))


def test_an_unknown_version_is_declined_in_one_line(build, stock, tmp_path):
    expected = logits(stock)
    library = mapped_library(stock, "libggml-base")
    version = library.name.partition(".so.")[2]
    other = "9" + version[1:]
    (tmp_path / "ggml.so").write_bytes(
        library.read_bytes().replace(f"\0{version}\0".encode(), f"\0{other}\0".encode())
    )

    variables = {"LD_PRELOAD": str(tmp_path / "ggml.so"), "LD_LIBRARY_PATH": str(library.parent)}
    with Driver(build, WITH_PLUGIN | variables) as driver:
        assert np.array_equal(logits(driver), expected)
        (line,) = re.findall("^zendnnl.*", driver.log(), re.MULTILINE)
        assert line.startswith(f"zendnnl: not used, as ggml {other} is unknown")
