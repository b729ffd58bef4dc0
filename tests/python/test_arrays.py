"""How arrays reach the library: their kinds, strides and overlaps, and the errors."""

import array
import itertools

import ml_dtypes
import numpy as np
import pytest
import torch

import zendnnl

RANDOM = np.random.default_rng(0)


def numbers(*shape):
    """Small whole numbers, whose sums are exact."""
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


def views(*shape):
    """Arrays of one shape, in every kind of layout."""
    doubled, axes = numbers(*(2 * size for size in shape)), range(len(shape))
    yield numbers(*shape)
    yield numbers(*shape[::-1]).T
    yield doubled[tuple(slice(size) for size in shape)]
    yield doubled[tuple(slice(None, None, 2) for _ in shape)]
    yield np.flip(numbers(*shape))
    yield np.broadcast_to(np.float32(3), shape)
    for axis in axes:
        yield np.broadcast_to(numbers(*(1 if other == axis else shape[other] for other in axes)), shape)
    # Rows that overlap, and elements that are 5 bytes apart.
    yield np.lib.stride_tricks.as_strided(numbers(sum(shape) + 1), shape, [4] * len(shape), writeable=False)
    records = np.zeros(shape, [("pad", np.uint8), ("value", np.float32)])
    records["value"] = numbers(*shape)
    yield records["value"]


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 7), (7, 3)],
        [(2, 3, 5, 7), (7, 3)],
        [(2, 3, 5, 7), (2, 3, 7, 4)],
        [(2, 1, 5, 7), (3, 7, 4)],
        [(5, 7), (2, 7, 4)],
        [(7,), (2, 7, 4)],
        [(2, 5, 7), (7,)],
        [(7,), (7,)],
        [(1, 1), (1, 1)],
        [(5, 0), (0, 3)],
        [(0, 5, 7), (0, 7, 3)],
    ],
    ids=str,
)
def test_matmul_is_numpys_for_any_shapes_and_strides(shapes):
    for a, b in itertools.product(*(list(views(*shape)) for shape in shapes)):
        np.testing.assert_array_equal(zendnnl.matmul(a, b), a @ b, strict=True)


@pytest.mark.parametrize("b_shape", [(7, 4), (3, 7, 4)])
def test_outputs_and_operands_of_post_ops_may_have_any_strides(b_shape):
    a, b = numbers(2, 3, 5, 7), numbers(*b_shape)
    for operand in [*views(2, 3, 5, 4), *views(4), *views(5, 1), *views(3, 1, 1), np.float32(2)]:
        np.testing.assert_array_equal(zendnnl.matmul(a, b, post_ops=[("sub", operand)]), a @ b - operand)
    for bias in views(4):
        np.testing.assert_array_equal(zendnnl.matmul(a, b, bias=bias), a @ b + bias)
    for out in (view for view in views(2, 3, 5, 4) if view.flags.writeable):
        expected = a @ b + 2 * out
        assert zendnnl.matmul(a, b, beta=2, out=out) is out
        np.testing.assert_array_equal(out, expected)


def test_the_other_operators_take_any_strides():
    for x in views(2, 3, 4, 6):
        dense = x.copy()
        for operator in [
            lambda x: zendnnl.elementwise(x, ("mul", x)),
            lambda x: zendnnl.softmax(x, 1),
            lambda x: zendnnl.layer_norm(x, x[0, 0, 0], x[1, 1, 1]),
            lambda x: zendnnl.rotary(x, x[..., :3], x[..., 3:]),
            lambda x: zendnnl.attention(x, x, x, mask=x[..., :4]),
            lambda x: zendnnl.conv2d(x, x.transpose(0, 3, 1, 2), padding=1),
            lambda x: zendnnl.max_pool2d(x, 2),
            lambda x: zendnnl.embedding(x[0, 0], np.array([[3, 0], [1, 1]])[::-1].T),
            lambda x: zendnnl.linears(x, [x[0, 0], x[1, 1]])[1],
        ]:
            np.testing.assert_allclose(operator(x), operator(dense), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_axes_longer_than_a_tile_may_come_in_any_order(order):
    x, y = numbers(67, 3, 150).transpose(order), numbers(150, 67, 3).transpose(1, 2, 0).transpose(order)
    np.testing.assert_array_equal(zendnnl.copy(x, dtype="float16"), x)
    np.testing.assert_array_equal(zendnnl.elementwise(x.astype(np.float16), ("sub", y)), x - y)
    assert zendnnl.compare(x, y).mean_deviation == pytest.approx(abs(x - y).mean())


def test_an_input_may_overlap_the_output():
    x = numbers(6, 6)
    expected = x @ x + x
    np.testing.assert_array_equal(zendnnl.matmul(x, x, post_ops=[("add", x)], out=x), expected)
    np.testing.assert_array_equal(zendnnl.elementwise(x, ("add", x.T), out=x), expected + expected.T)
    line = numbers(100)
    expected = line[:-1].copy()
    np.testing.assert_array_equal(zendnnl.copy(line[:-1], out=line[1:]), expected)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class BeforeDLPack1(OnlyDLPack):
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = (
            lambda stream=None: array.__dlpack__(),
            array.__dlpack_device__,
        )


@pytest.mark.parametrize("wrap", [memoryview, OnlyDLPack, BeforeDLPack1, torch.from_numpy])
def test_every_kind_of_array_is_used_where_it_lies(wrap):
    a, b, out = numbers(3, 4), numbers(4, 5), numbers(3, 5)
    np.testing.assert_array_equal(zendnnl.matmul(wrap(a), wrap(b)), a @ b)
    zendnnl.matmul(a, b, out=wrap(out))
    np.testing.assert_array_equal(out, a @ b)


def test_a_result_is_of_the_first_arguments_kind():
    a = numbers(2, 2)
    assert type(zendnnl.matmul(torch.nn.Parameter(torch.from_numpy(a)), a)) is torch.Tensor
    assert type(zendnnl.matmul(a, torch.from_numpy(a))) is np.ndarray
    assert zendnnl.copy(array.array("f", [1, 2]), dtype=torch.float16).tolist() == [1, 2]
    assert zendnnl.copy(torch.ones(1), dtype=np.float16).dtype == torch.float16


def test_bfloat16_in_pytorch_and_in_numpy():
    a, b = numbers(3, 4), numbers(4, 5)
    product = zendnnl.matmul(torch.from_numpy(a).bfloat16(), b.astype(ml_dtypes.bfloat16)[::-1])
    assert product.dtype == torch.bfloat16 and np.array_equal(product.float(), a @ b[::-1])
    product = zendnnl.matmul(a.astype(ml_dtypes.bfloat16), b)
    assert product.dtype == ml_dtypes.bfloat16 and np.array_equal(product, a @ b)


def test_a_tensor_that_is_negated_lazily_is_not_read_as_it_lies():
    negated = torch.complex(torch.ones(2), torch.ones(2)).conj().imag
    with pytest.raises((TypeError, ValueError), match="neg"):
        zendnnl.copy(negated)


A = np.ones((2, 2), np.float32)
HUGE = 1 << 23


@pytest.mark.parametrize(
    ("kind", "cause", "call"),
    [
        (ValueError, "invalid b: expected 2 rows", lambda: zendnnl.matmul(A, numbers(3, 2))),
        (ValueError, "invalid out", lambda: zendnnl.matmul(numbers(2, 3, 2), A, out=numbers(3, 2, 2))),
        (ValueError, "invalid output", lambda: zendnnl.matmul(A, A, out=numbers(2, 3))),
        (
            ValueError,
            "memory of its own",
            lambda: zendnnl.rms_norm(A, residual=(b := numbers(3, 2))[:2], out=b[1:]),
        ),
        (ValueError, "writable", lambda: zendnnl.matmul(A, A, out=np.broadcast_to(A, (2, 2)))),
        (ValueError, "do not overlap", lambda: zendnnl.matmul(A, A, out=torch.zeros(1).expand(2, 2))),
        (ValueError, "invalid beta", lambda: zendnnl.matmul(A, A, beta=1)),
        (ValueError, "broadcast", lambda: zendnnl.matmul(A, A, post_ops=[("add", numbers(3))])),
        (ValueError, 'found "gleu"', lambda: zendnnl.matmul(A, A, post_ops=["gleu"])),
        (ValueError, "one array", lambda: zendnnl.elementwise(A, "add")),
        (ValueError, "at most 8 axes", lambda: zendnnl.softmax(numbers(*[1] * 9))),
        (ValueError, r"indices\[1\]", lambda: zendnnl.embedding(A, np.array([0, 2]))),
        (ValueError, "the axes", lambda: zendnnl.attention(A, A, A)),
        (ValueError, "invalid stride", lambda: zendnnl.conv2d(A[None, None], A[None, None], stride=0)),
        (ValueError, "CPU", lambda: zendnnl.matmul(torch.ones(2, 2, device="meta"), A)),
        (ValueError, "threads", lambda: zendnnl.set_num_threads(0)),
        (ValueError, "threads", lambda: zendnnl.set_num_threads(-1)),
        (ValueError, "found -1", lambda: zendnnl.linear(A, A, quantize=-1)),
        (ValueError, "group", lambda: zendnnl.dynamic_quantize(A, group_size=-1)),
        (ValueError, "window", lambda: zendnnl.attention(*[A[None, None]] * 3, window=(-1, 0))),
        (TypeError, "float64", lambda: zendnnl.matmul(A.astype(float), A)),
        (TypeError, "float64", lambda: zendnnl.matmul(A, torch.ones(2, 2, dtype=torch.float64))),
        (TypeError, ">f", lambda: zendnnl.matmul(A, A.astype(">f4"))),
        (TypeError, "type of b", lambda: zendnnl.matmul(A, A.astype(object))),
        (TypeError, "type of b", lambda: zendnnl.matmul(A, A.astype("datetime64[s]"))),
        (TypeError, "type of a.*list", lambda: zendnnl.matmul([[1.0]], A)),
        (TypeError, "type of b", lambda: zendnnl.matmul(A, None)),
        (TypeError, "type of b", lambda: zendnnl.matmul(A, torch.eye(2).to_sparse())),
        (TypeError, "type of input", lambda: zendnnl.softmax(A.astype(np.int8), dtype="float32")),
        (TypeError, "type of indices", lambda: zendnnl.embedding(A, A)),
        (
            MemoryError,
            "allocate",
            lambda: zendnnl.matmul(np.broadcast_to(A[0, 0], (HUGE, 1)), np.broadcast_to(A[0, 0], (1, HUGE))),
        ),
        (MemoryError, "allocate", lambda: zendnnl.copy(torch.zeros(1).expand(HUGE, HUGE))),
        (MemoryError, "dense copy", lambda: zendnnl.matmul(*[np.broadcast_to(A[0, 0], (HUGE * HUGE,))] * 2)),
    ],
)
def test_bad_input_names_its_cause_and_prints_nothing(kind, cause, call, capfd):
    with pytest.raises(kind, match=cause):
        call()
    assert capfd.readouterr() == ("", "")


def test_a_refused_call_leaves_its_output():
    for out in (view for view in views(2, 2) if view.flags.writeable):
        before = out.copy()
        with pytest.raises(ValueError):
            zendnnl.matmul(A, A, bias=numbers(3), out=out)
        np.testing.assert_array_equal(out, before)


def test_a_gradient_is_not_silently_dropped():
    weight = torch.ones(2, 2, requires_grad=True)
    with torch.enable_grad(), pytest.raises(ValueError, match="no_grad"):
        zendnnl.matmul(A, weight)
    assert zendnnl.matmul(A, weight).tolist() == [[2, 2], [2, 2]]
