"""FP8, which only the pinned llama.cpp has."""

import pytest
from harness.driver import Build, row_errors
from harness.models import Shape, random_model, run


@pytest.fixture
def build():
    return Build.named("native")


def test_weights_a_tied_table_and_a_cache_in_fp8(build, stock, ours, tmp_path):
    model, flags = (
        tmp_path / "model.gguf",
        ["--token-embedding-type", "f8_e4m3", "--tensor-type", "weight=f8_e4m3"],
    )
    run(build.programs / "llama-quantize", *flags, random_model(Shape(is_tied=True)), model, "q8_0")

    def second_step(driver, **settings):
        context = driver.load(model).start(**settings)
        context.decode(9)
        return context.decode(40)

    exact = second_step(stock, cache="f32", flash=False)
    assert row_errors(second_step(ours, cache="f32", flash=False), exact).max() < 1e-4
    theirs, found = (row_errors(second_step(one, cache="f8_e4m3"), exact).mean() for one in (stock, ours))
    assert found <= 1.1 * theirs
    assert all(text in ours.log() for text in ("GET_ROWS embd (f8_e4m3", "(f8_e4m3 256x512", ", f8_e4m3 64x"))
