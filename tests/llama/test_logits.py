"""Random models get the logits that llama.cpp gives them without the plug-in."""

import re

import numpy as np
import pytest
from harness.driver import WITH_PLUGIN, Driver, row_errors
from harness.models import Shape, quantized, random_model

SHAPES = {
    "llama": Shape(),
    "qwen3": Shape("qwen3", head=128, is_tied=True),
    "qwen3moe": Shape("qwen3moe", hidden=256, experts=16, used_experts=4),
}
# Rounding sends a few tokens to other experts, with or without the plug-in. It cannot if each token goes to them all.
ROUNDED = SHAPES | {"qwen3moe": Shape("qwen3moe", hidden=256, experts=4, used_experts=4, is_tied=True)}
BLOCKS = [
    "q8_0",
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "iq4_nl",
    "mxfp4",
    "q2_K",
    "q3_K",
    "q4_K",
    "q5_K",
    "q6_K",
    "iq4_xs",
]


def conversation(model, threads=2, **settings):
    """A prompt, single tokens, and then several sequences at once, with more than one token each and with one."""
    context = model.start(1024, sequences=4, **settings)
    # From 32 tokens on, a build with BLAS would not round, and be no fair measure.
    steps = [(31, 1), (31, 1), (8, 1), (1, 1), (1, 1), (5, 4), (1, 4), (1, 4), (1, 2)]
    return np.concatenate([context.decode(tokens, sequences, threads) for tokens, sequences in steps])


def assert_as_exact_as_stock(stock, ours, model, **settings):
    """Both round, in their own ways. The truth is the same weights in f32, with an f32 cache."""
    exact = conversation(stock.load(quantized(model, "f32")), cache="f32", flash=False)
    theirs, found = (row_errors(conversation(one.load(model), **settings), exact) for one in (stock, ours))
    assert found.mean() <= 1.1 * theirs.mean()
    assert found.max() <= 1.5 * theirs.max()


@pytest.mark.parametrize("unified", [True, False])
@pytest.mark.parametrize("name", SHAPES)
def test_in_f32_every_token_agrees(stock, ours, name, unified):
    model = random_model(SHAPES[name])
    expected, found = (
        conversation(one.load(model), cache="f32", flash=False, unified=unified) for one in (stock, ours)
    )
    assert row_errors(found, expected).max() < 1e-4
    assert ("MUL_MAT_ID" in ours.log()) == (name == "qwen3moe")


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("kind", ["q4_k_m", "q4_0", "q8_0", "bf16"])
def test_the_usual_files(stock, ours, name, kind):
    assert_as_exact_as_stock(stock, ours, quantized(random_model(ROUNDED[name]), kind))


@pytest.mark.parametrize("kind", [*BLOCKS, "f16"])
def test_every_format_of_weights(stock, ours, kind):
    assert_as_exact_as_stock(stock, ours, quantized(random_model(ROUNDED["qwen3moe"]), f"{kind}!"))
    for op in "MUL_MAT", "MUL_MAT_ID", "GET_ROWS":
        assert re.search(rf"{op} [^(]*\({kind} ", ours.log())


def test_a_format_that_we_lack_stays_with_ggml(stock, ours):
    assert_as_exact_as_stock(stock, ours, quantized(random_model(Shape()), "iq3_s"))
    assert "(iq3_s " not in ours.log()


@pytest.mark.parametrize("unified", [True, False])
@pytest.mark.parametrize("cache", ["f16", "bf16", "q8_0", "q4_0"])
def test_every_format_of_cache(stock, ours, cache, unified):
    assert_as_exact_as_stock(stock, ours, random_model(Shape()), cache=cache, flash=True, unified=unified)
    assert re.search(rf"FLASH_ATTN_EXT [^(]*\(f32 \S+ {cache} ", ours.log())


@pytest.mark.parametrize("name", SHAPES)
def test_neither_threads_nor_packing_change_a_bit(build, ours, name):
    model = quantized(random_model(SHAPES[name]), "q4_k_m")
    expected = conversation(ours.load(model), threads=1)
    assert np.array_equal(conversation(ours.load(model), threads=5), expected)
    # The router's weights are floats, which are added in another order where they lie.
    if name != "qwen3moe":
        assert np.array_equal(conversation(ours.load(model, maps=False)), expected)
        with Driver(build, WITH_PLUGIN | {"ZENDNNL_GGML_PACK": "0"}) as in_place:
            assert np.array_equal(conversation(in_place.load(model)), expected)
