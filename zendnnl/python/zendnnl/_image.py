"""Convolution and pooling. Images have the axes [batch, height, width, channels]."""

from collections.abc import Sequence
from typing import TypeAlias

from . import _native
from ._arrays import Array, DType, Function, check_axes, empty

# One number for both sides, or one for the height and one for the width.
Pair: TypeAlias = int | Sequence[int]
# The same, or for each of the two the amounts before and after.
Padding: TypeAlias = Pair | Sequence[Sequence[int]]


def _pair(name: str, value: Pair, least: int) -> list[int]:
    pair = list(value) if isinstance(value, Sequence) else [value] * 2
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"invalid {name}: expected one or two numbers of {least} or more, found {value}")
    return pair


def _sides(padding: Padding) -> list[list[int]]:
    return [
        _pair("padding", side, 0) for side in (padding if isinstance(padding, Sequence) else [padding] * 2)
    ]


def _image(
    x: Array, spans: list[int], strides: list[int], padding: list[list[int]], channels: int, dtype: DType
) -> Array:
    sides = zip(x.shape[1:3], spans, strides, padding)
    height, width = (max((size + sum(pads) - span) // stride + 1, 0) for size, span, stride, pads in sides)
    return empty(x, (x.shape[0], height, width, channels), dtype)


def conv2d(
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    post_ops: Sequence[Function] = (),
    dtype: DType = None,
    out: Array = None,
) -> Array:
    """A cross-correlation with zero padding, of images with their channels last.

    `weight` has PyTorch's axes: [outputs, inputs of a group, height, width]. `post_ops` are as in `linear`.
    """
    strides, sides, steps = _pair("stride", stride, 1), _sides(padding), _pair("dilation", dilation, 1)
    if out is None:
        x = check_axes("x", x, "batch, height, width, channels")
        outputs, _, *window = check_axes("weight", weight, "outputs, inputs, height, width").shape
        out = _image(
            x, [(taps - 1) * step + 1 for taps, step in zip(window, steps)], strides, sides, outputs, dtype
        )
    _native.conv(x, weight, bias, strides, sides, steps, groups, post_ops, out)
    return out


def _pool(x: Array, mode: str, window: Pair, stride: Pair | None, padding: Padding, out: Array) -> Array:
    spans, sides = _pair("window", window, 1), _sides(padding)
    strides = spans if stride is None else _pair("stride", stride, 1)
    if out is None:
        x = check_axes("x", x, "batch, height, width, channels")
        out = _image(x, spans, strides, sides, x.shape[3], None)
    _native.pool(x, mode, spans, strides, sides, out)
    return out


def max_pool2d(
    x: Array, window: Pair, *, stride: Pair | None = None, padding: Padding = 0, out: Array = None
) -> Array:
    """The greatest value in each window of images with their channels last. The default stride is the window."""
    return _pool(x, "max", window, stride, padding, out)


def avg_pool2d(
    x: Array,
    window: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = 0,
    count_include_pad: bool = True,
    out: Array = None,
) -> Array:
    """Likewise, the mean. Padding counts as zeros, unless `count_include_pad` is False."""
    return _pool(x, "average_with_padding" if count_include_pad else "average", window, stride, padding, out)
