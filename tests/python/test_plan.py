"""Functions that run as plans."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import randn

import zendnnl


def layer(x, weight, activation):
    hidden = zendnnl.linear(x, weight, post_ops=[activation])
    # The transpose needs a dense copy, which the plan must make too.
    return zendnnl.softmax(hidden[:, ::2]), zendnnl.linears(hidden.T, [hidden.T])[0]


def counted(function):
    calls = []
    return zendnnl.plan(lambda *arguments: calls.append(1) or function(*arguments)), calls


def assert_same(actual, expected):
    assert all(type(a) is type(b) and np.array_equal(a, b) for a, b in zip(actual, expected, strict=True))


def test_the_function_runs_only_for_new_shapes_strides_types_and_options():
    planned, calls = counted(layer)
    cases = [
        lambda: (randn(3, 8), randn(6, 8), "gelu"),
        lambda: (randn(4, 8), randn(6, 8), "gelu"),
        lambda: (randn(3, 8), randn(8, 6).T, "gelu"),
        lambda: (randn(3, 8), randn(6, 8).half(), "gelu"),
        lambda: (randn(3, 8), randn(6, 8), "relu"),
        lambda: (randn(3, 8), zendnnl.PackedWeights(randn(6, 8)), "gelu"),
        lambda: (randn(3, 8), zendnnl.PackedWeights(randn(4, 8)), "gelu"),
        lambda: (randn(3, 8).numpy(), randn(6, 8), "gelu"),
    ]
    for case in cases * 2:
        arguments = case()
        assert_same(planned(*arguments), layer(*arguments))
    assert len(calls) == len(cases)


def test_old_plans_are_dropped():
    planned, calls = counted(zendnnl.copy)
    for size in [*range(1, 100), 99, 1]:
        planned(randn(size))
    assert len(calls) == 100


def test_one_array_as_two_arguments_is_not_taken_for_the_rule():
    subtract = zendnnl.plan(lambda x, y: zendnnl.elementwise(x, ("sub", y)))
    x, y = randn(2, 5)
    for first, second in (x, x), (x, y), (y, y), (y, x):
        assert torch.equal(subtract(first, second), first - second)


def test_an_argument_may_be_written():
    @zendnnl.plan
    def accumulate(total, x):
        zendnnl.matmul(x, x, beta=1, out=total)

    total, x = torch.zeros(2, 2), torch.eye(2)
    assert [accumulate(total, x) for _ in range(3)] == [None] * 3
    assert torch.equal(total, 3 * x)
    accumulate(total, total)
    assert torch.equal(total, 12 * x)
    with pytest.raises(ValueError, match="writable"):
        accumulate(np.broadcast_to(x.numpy(), (2, 2)), x)


def test_threads_share_a_plan_and_a_plan_may_call_another():
    inner = zendnnl.plan(layer)
    outer = zendnnl.plan(lambda x, weight: inner(x, weight, "gelu"))
    cases = [(randn(30 + index % 3, 64), randn(64, 64)) for index in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for case, results in zip(cases, pool.map(lambda case: outer(*case), cases)):
            assert_same(results, layer(*case, "gelu"))


def test_a_replay_returns_the_kind_of_array_that_was_recorded_and_takes_numpys_floats():
    look_up = zendnnl.plan(lambda ids, table, eps: zendnnl.rms_norm(zendnnl.embedding(table, ids), eps=eps))
    ids, table = np.array([2, 0]), randn(3, 4)
    for eps in np.float64(0.5), np.float64(0.5), np.float64(2):
        torch.testing.assert_close(look_up(ids, table, eps), torch.rms_norm(table[ids], [4], eps=eps))


def test_a_copy_that_is_freed_is_not_taken_for_a_later_result():
    function = zendnnl.plan(lambda x: zendnnl.softmax(zendnnl.copy(x.T.reshape(4))))
    with pytest.raises(ValueError, match="memory within one of the plan's arguments"):
        function(randn(2, 2).numpy())


OUTSIDE = randn(2, 2)


def adds_in_place(x):
    y = zendnnl.copy(x)
    y += 1
    return y


def test_an_array_from_outside_is_refused_even_if_it_is_an_argument_too():
    with pytest.raises(ValueError, match="from outside"):
        zendnnl.plan(lambda x: zendnnl.matmul(x, OUTSIDE))(OUTSIDE)


@pytest.mark.parametrize(
    ("kind", "cause", "function"),
    [
        (ValueError, "memory within one of the plan's arguments", lambda x: zendnnl.matmul(x, OUTSIDE)),
        (ValueError, "memory within one of the plan's arguments", lambda x: zendnnl.copy(x.T.reshape(4))),
        (ValueError, "memory within one of the plan's arguments", lambda x: zendnnl.copy(x[[1, 0]])),
        (ValueError, "new results of operators", lambda x: zendnnl.copy(x).T),
        (ValueError, "new results of operators", lambda x: x),
        (ValueError, "can be recorded", lambda x: zendnnl.dynamic_quantize(x)[0]),
        (TypeError, "unsupported operand", adds_in_place),
        (TypeError, "values", lambda x: zendnnl.copy(x) if x[0, 0] else None),
        (TypeError, "values", lambda x: zendnnl.copy(x) if x[0, 0] == 0 else None),
    ],
)
def test_what_a_replay_could_not_repeat_is_refused(kind, cause, function):
    with pytest.raises(kind, match=cause):
        zendnnl.plan(function)(randn(2, 2))
    assert torch.equal(zendnnl.copy(OUTSIDE), OUTSIDE)
