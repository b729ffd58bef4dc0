"""What llama.cpp can do, it still can."""

import os

import gguf
import numpy as np
import pytest
from harness.driver import row_errors
from harness.models import Shape, quantized, random_adapter, random_model

DENSE, MOE = Shape(), Shape("qwen3moe", hidden=256, experts=16, used_experts=4)


def assert_agrees(stock, ours, scenario):
    """A scenario takes a driver and the settings of its contexts. Flash attention has its keys and values in f16 at most."""
    expected = scenario(stock, cache="f32", flash=False)
    assert row_errors(scenario(ours, cache="f32", flash=False), expected).max() < 1e-4
    assert np.quantile(row_errors(scenario(ours), expected), 0.9) < 3e-3
    return expected


@pytest.mark.parametrize("shape", [DENSE, MOE])
def test_an_adapter_changes_only_its_own_context(stock, ours, shape):
    def scenario(driver, **settings):
        model = driver.load(random_model(shape))
        plain, adapted = (model.start(**settings) for _ in range(2))
        adapted.adapt(random_adapter(shape))
        return np.concatenate([context.decode(tokens) for context in (adapted, plain) for tokens in (20, 1)])

    assert row_errors(*np.split(assert_agrees(stock, ours, scenario), 2)).min() > 0.05


def test_models_side_by_side_and_one_after_another_keep_their_own_weights(stock, ours):
    def scenario(driver, **settings):
        rows = []
        # The later ones are mapped where the earlier ones were.
        for seeds in (0, 1), (2, 0):
            contexts = [driver.load(random_model(Shape(seed=seed))).start(**settings) for seed in seeds]
            rows += [context.decode(tokens) for tokens in (9, 1) for context in contexts]
            driver.free()
        return np.concatenate(rows)

    assert_agrees(stock, ours, scenario)


@pytest.mark.parametrize("unified", [True, False])
def test_a_context_shifts(stock, ours, unified):
    def scenario(driver, **settings):
        context = driver.load(random_model(DENSE)).start(cells=256, unified=unified, **settings)
        context.decode(250)
        context.shift(100)
        return np.concatenate([context.decode(tokens) for tokens in (60, 1, 1)])

    assert_agrees(stock, ours, scenario)


def test_saved_state_passes_to_and_from_stock(stock, ours, tmp_path):
    theirs, own = (
        driver.load(random_model(DENSE)).start(cache="f32", flash=False) for driver in (stock, ours)
    )
    for writer, reader in (own, theirs), (theirs, own):
        writer.decode(30)
        writer.save(tmp_path / "state")
        reader.restore(tmp_path / "state")
        assert row_errors(reader.decode(3), writer.decode(3)).max() < 1e-4


def test_contexts_on_threads_of_their_own_share_a_model_that_is_not_packed_yet(stock, ours):
    def scenario(driver, **settings):
        driver.free()
        model = driver.load(random_model(DENSE))
        for _ in range(3):
            model.start(**settings)
        return driver.decode_at_once(6).reshape(-1, DENSE.words)

    assert_agrees(stock, ours, scenario)


def test_a_callback_may_watch_every_node(stock, ours):
    assert_agrees(
        stock,
        ours,
        lambda driver, **settings: (
            driver.load(random_model(MOE)).start(is_watched=True, **settings).decode(20)
        ),
    )


@pytest.mark.parametrize("maps", [True, False])
def test_a_weight_reads_back_once_it_is_packed(ours, maps):
    path = quantized(random_model(MOE), "q4_k_m")
    model = ours.load(path, maps=maps)
    model.start().decode(8)
    for tensor in gguf.GGUFReader(path).tensors:
        assert model.weight(tensor.name) == tensor.data.tobytes(), tensor.name


@pytest.mark.parametrize("settings", [{"gpu_layers": 0}, {"cpu_moe": True}, {"repacks": False}])
def test_keeping_work_on_the_cpu_keeps_it_on_our_kernels(ours, settings):
    model = quantized(random_model(MOE), "q4_0")
    expected, steps = ours.load(model).start().decode(40), ours.log().count("kernel=")
    assert np.array_equal(ours.load(model, **settings).start().decode(40), expected)
    assert ours.log().count("kernel=") == 2 * steps
    # A BLAS back end would take a prompt of this length.
    assert "(q4_0 256x256, f32 256x40)" in ours.log()


@pytest.mark.parametrize("threads", [1, 3])
def test_no_thread_is_started(stock, ours, threads):
    def count(driver):
        driver.load(random_model(DENSE)).start().decode(16, threads=threads)
        return len(os.listdir(f"/proc/{driver.process.pid}/task"))

    assert count(ours) <= count(stock)
