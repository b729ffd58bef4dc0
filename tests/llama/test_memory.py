"""Which memory holds the weights."""

import resource

import numpy as np
from harness.models import Shape, quantized, random_model


def large_model():
    """Its weights are several times all else that the process holds."""
    return quantized(random_model(Shape(width=1024, hidden=8192, heads=16, layers=2, words=256)), "f16")


def test_the_packed_copy_takes_the_place_of_the_file_and_goes_with_the_model(ours):
    model = large_model()
    size, before = model.stat().st_size, {field: ours.memory(field) for field in ("RssAnon", "RssFile")}
    ours.load(model).start().decode(4)
    assert ours.memory("RssAnon") - before["RssAnon"] > 0.9 * size
    assert ours.memory("RssFile") - before["RssFile"] < 0.2 * size
    ours.free()
    assert ours.memory("RssAnon") - before["RssAnon"] < 0.2 * size


def test_an_embedding_table_that_is_also_the_output_is_held_once(ours):
    model = quantized(random_model(Shape(width=512, heads=8, words=60_000, is_tied=True)), "f16")
    before, context = ours.memory("RssFile"), ours.load(model).start()
    for tokens in 1, 500:
        context.decode(tokens, wants_all=False)
    assert ours.memory("RssFile") - before < 0.2 * model.stat().st_size


def test_a_model_that_does_not_fit_is_read_from_its_file(ours):
    model = large_model()
    expected = ours.load(model).start().decode(16)
    ours.free()

    context, size = ours.load(model).start(), model.stat().st_size
    # A mapped file does not count against this limit.
    limit, before = ours.memory("VmData") + size // 2, ours.memory("RssAnon")
    resource.prlimit(ours.process.pid, resource.RLIMIT_DATA, (limit, limit))
    assert np.array_equal(context.decode(16), expected)
    assert ours.memory("RssAnon") - before < 0.2 * size
    assert ours.log().count("reading the weights in place") == 1
