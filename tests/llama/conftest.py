"""Each test that asks for a build runs on every one that tools/llama/run has set up."""

import os

import pytest
from harness.driver import WITH_PLUGIN, Build, Driver

BUILDS = [name for name in ("conda", "native", "modular") if f"LLAMA_{name.upper()}" in os.environ]


@pytest.fixture(params=BUILDS)
def build(request):
    return Build.named(request.param)


@pytest.fixture
def stock(build):
    with Driver(build, {}) as driver:
        yield driver


@pytest.fixture
def ours(build):
    """It logs its steps. A test in which it made none would only have compared ggml with itself."""
    with Driver(build, WITH_PLUGIN | {"ZENDNNL_ENABLE_PROFILER": "1"}) as driver:
        yield driver
        assert "kernel=" in driver.log()
