"""Matmul and linear layers."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy

from . import _native
from ._arrays import Array, DType, Function, check_axes, empty, is_float
from ._weights import PackedWeights

Weights: TypeAlias = Array | PackedWeights
# The activations that share a scale when they are quantised to int8: a group of so many in a row, a row, or all.
Quantize: TypeAlias = int | Literal["token", "tensor"] | None


def matmul(
    a: Array,
    b: Array,
    *,
    bias: Array = None,
    post_ops: Sequence[Function] = (),
    alpha: float = 1.0,
    beta: float = 0.0,
    dtype: DType = None,
    out: Array = None,
) -> Array:
    """`post_ops(alpha * a @ b + beta * out + bias)`, with the shapes of `numpy.matmul`.

    Floats are summed in float32 and rounded once, by default to the type of `a`. Integers of 8 bits give exact int32.

    Args:
        bias: A value for each column of the result.
        post_ops: Functions as in `elementwise`, applied in order while the result is in cache.
        beta: With zero, `out` is not read.
    """
    a, b = check_axes("a", a, "..., columns"), check_axes("b", b, "..., rows")
    has_rows, has_cols = len(a.shape) > 1, len(b.shape) > 1
    if out is None:
        if beta != 0:
            raise ValueError(f"invalid beta: expected 0, as there is no out, found {beta}")
        batch = a.shape[:-2] if len(b.shape) <= 2 else numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        shape = [*batch, *a.shape[-2:-1], *(b.shape[-1:] if has_cols else [])]
        out = empty(a, shape, "int32" if dtype is None and not is_float(a) else dtype)
    view = out if has_cols else out[..., None]
    view = view if has_rows else view[..., None, :]
    _native.matmul(a, b if has_cols else b[:, None], False, view, bias, post_ops, alpha, beta, None, None)
    return out


def linear(
    x: Array,
    weight: Weights,
    bias: Array = None,
    *,
    post_ops: Sequence[Function] = (),
    quantize: Quantize = None,
    scales: Array = None,
    zero_points: Array = None,
    out_scales: Array = None,
    out_zero_points: Array = None,
    dtype: DType = None,
    out: Array = None,
) -> Array:
    """`post_ops(x @ weight.T + bias)`, along the last axis of `x`. The result has its type, or for integers float32.

    Args:
        weight: [outputs, inputs], which is read where it lies, or `PackedWeights`.
        post_ops: Functions as in `elementwise`, such as `["gelu", ("add", residual)]`.
        quantize: With quantised weights, has `x` quantised to int8 first, which is faster but changes the answer.
            It says what shares a scale: a group of so many, a "token", or the whole "tensor".
        scales, zero_points: For an `x` of int8 or uint8. Each is [1, 1], [tokens, 1] or [tokens, groups].
        out_scales, out_zero_points: Quantise the result, to a `dtype` of int8 or uint8.
    """
    if out is None:
        x = check_axes("x", x, "..., inputs")
        is_unknown = dtype is None and x.dtype.itemsize == 1
        out = empty(x, (*x.shape[:-1], outputs_of("weight", weight)), "float32" if is_unknown else dtype)
    tables = (scales, zero_points, None), (out_scales, out_zero_points, None)
    _native.matmul(x, weight, True, out, bias, post_ops, 1.0, 0.0, quantize, tables)
    return out


def linears(
    x: Array,
    weights: Sequence[Weights],
    biases: Sequence[Array] | None = None,
    *,
    quantize: Quantize = None,
    dtype: DType = None,
) -> tuple[Array, ...]:
    """Several `linear` layers on one input of floats, such as Q, K and V. They share the threads and any quantising."""
    x = check_axes("x", x, "..., inputs")
    if biases is not None and len(biases) != len(weights):
        raise ValueError(
            f"invalid biases: expected one for each of {len(weights)} weights, found {len(biases)}"
        )
    outs = [empty(x, (*x.shape[:-1], outputs_of("weight", weight)), dtype) for weight in weights]
    _native.linears(
        x, list(zip(weights, [None] * len(weights) if biases is None else biases)), outs, quantize
    )
    return tuple(outs)


def outputs_of(name: str, weight: Weights, axes: str = "outputs, inputs") -> int:
    return int((weight if isinstance(weight, PackedWeights) else check_axes(name, weight, axes)).shape[-2])
