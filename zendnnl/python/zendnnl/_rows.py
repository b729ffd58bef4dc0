"""The operators that pass over the rows of arrays. The `out` of each may be its input."""

from typing import NamedTuple

import numpy

from . import _native
from ._arrays import Array, DType, Function, as_array, empty, result


def copy(x: Array, *, dtype: DType = None, out: Array = None) -> Array:
    """`x` in another type or layout. A float is rounded to even, and saturates in an integer."""
    out = result(out, "x", x, dtype)
    _native.elementwise(x, None, out)
    return out


def elementwise(x: Array, function: Function, *, dtype: DType = None, out: Array = None) -> Array:
    """A function of each element, computed in float32. Operands are broadcast by NumPy's rule.

    Args:
        function: A name, or a tuple of one and its arguments.
            Of x alone: "abs", "exp", "gelu", "gelu_tanh", "log", "mish", "relu", "round", "sigmoid", "sqrt", "square"
            and "tanh".
            With numbers, whose defaults are PyTorch's: `("clip", min, max)`, `("elu", alpha)`, `("leaky_relu", slope)`,
            `("hardsigmoid", slope, offset)`, `("hardswish", slope, offset)`, `("linear", slope, offset)`,
            `("pow", exponent)`, `("silu", alpha)` and `("softplus", beta)`.
            With an array: `("add", y)`, and likewise "sub", "mul", "div", "maximum", "minimum", and "eq", "ne", "lt",
            "le", "gt" and "ge", which give 1 or 0.
            `("where", condition, y)` keeps x where the condition is not zero.
    """
    if out is None:
        x, operands = as_array("x", x), function[1:] if isinstance(function, tuple) else ()
        out = empty(x, numpy.broadcast_shapes(x.shape, *(getattr(y, "shape", ()) for y in operands)), dtype)
    _native.elementwise(x, function, out)
    return out


def softmax(x: Array, axis: int = -1, *, log: bool = False, dtype: DType = None, out: Array = None) -> Array:
    """`exp(x) / sum(exp(x))` along an axis, or its logarithm. It is stable at any magnitude."""
    out = result(out, "x", x, dtype)
    _native.softmax(x, axis, log, out)
    return out


def layer_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
    *,
    residual: Array = None,
    dtype: DType = None,
    out: Array = None,
) -> Array:
    """`weight * (x - mean) / sqrt(variance + eps) + bias`, along the last axis.

    With a `residual`, `x` is added to that in place, and the norm is of the sum.
    """
    out = result(out, "x", x, dtype)
    _native.norm(x, False, weight, bias, eps, residual, out)
    return out


def rms_norm(
    x: Array,
    weight: Array = None,
    eps: float = 1e-5,
    *,
    residual: Array = None,
    dtype: DType = None,
    out: Array = None,
) -> Array:
    """`weight * x / sqrt(mean(x ** 2) + eps)`, along the last axis. `residual` is as in `layer_norm`."""
    out = result(out, "x", x, dtype)
    _native.norm(x, True, weight, None, eps, residual, out)
    return out


def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
    *,
    axis: int = 1,
    dtype: DType = None,
    out: Array = None,
) -> Array:
    """`weight * (x - mean) / sqrt(variance + eps) + bias`, with a value of each for each index of `axis`."""
    out = result(out, "x", x, dtype)
    _native.batch_norm(x, axis, mean, variance, weight, bias, eps, out)
    return out


def rotary(
    x: Array, cos: Array, sin: Array, *, interleaved: bool = False, dtype: DType = None, out: Array = None
) -> Array:
    """Rotary position embedding: each pair (a, b) of a head becomes (a * cos - b * sin, b * cos + a * sin).

    The last axis of `x` is a head. That of `cos` and `sin` has an angle for each of P pairs, and their other axes are
    broadcast. Pair i is values i and P + i as in Llama, or with `interleaved` 2i and 2i + 1 as in GPT-J.
    """
    out = result(out, "x", x, dtype)
    _native.rotary(x, cos, sin, interleaved, out)
    return out


class Comparison(NamedTuple):
    """How far two arrays are apart. The deviation of an element is `abs(expected - actual)`."""

    match_percent: float
    max_deviation: float
    mean_deviation: float
    min_deviation: float
    relative_error: float


def compare(expected: Array, actual: Array, tolerance: float = 0.0) -> Comparison:
    """Measures two arrays of floats with one shape. A deviation up to `tolerance` is a match."""
    return Comparison(*_native.compare(expected, actual, tolerance))
