"""Quantising and dequantising matrices.

An integer q stands for `(q - zero_point) * scale + offset`. The shape of a table says which elements share an entry:
[1, 1] is one for all, [rows, 1] one for each row, and [rows, groups] one for each group in a row.
"""

from typing import Literal

from . import _native
from ._arrays import Array, DType, check_axes, empty

Integers = Literal["s8", "u8", "s4", "u4"]


def _integers(x: Array, format: Integers) -> tuple[Array, str | None]:
    """Room for them, and the format of its bytes unless that is its own type."""
    if format not in ("s8", "u8", "s4", "u4"):
        raise ValueError(f"invalid format: expected one of s8, u8, s4, u4, found {format!r}")
    if format in ("s8", "u8"):
        return empty(x, x.shape, "int8" if format == "s8" else "uint8"), None
    if x.shape[1] % 2:
        raise ValueError(f"invalid x: expected an even number of columns for {format}, found {x.shape[1]}")
    return empty(x, [x.shape[0], x.shape[1] // 2], "uint8"), format


def quantize(
    x: Array,
    scales: Array,
    zero_points: Array = None,
    *,
    format: Integers = "s8",
    group_size: int | None = None,
) -> Array:
    """`round(x / scales) + zero_points` of a matrix, saturated. Two of s4 or u4 share a uint8, the first in its low half."""
    x = check_axes("x", x, "rows, columns")
    out, packed = _integers(x, format)
    _native.reorder((x, None, (None, None, None)), (out, packed, (scales, zero_points, None)), group_size)
    return out


def dynamic_quantize(
    x: Array, *, format: Integers = "s8", group_size: int | None = None
) -> tuple[Array, Array, Array | None]:
    """Quantises a matrix with a scale for each row, or for each group in a row, from its own range.

    Returns:
        The integers, their float32 scales, and for an unsigned format their int32 zero points.
    """
    x = check_axes("x", x, "rows, columns")
    out, packed = _integers(x, format)
    shape = [x.shape[0], -(-x.shape[1] // group_size) if group_size and group_size > 0 else 1]
    scales, zero_points = empty(x, shape, "float32"), empty(x, shape, "int32") if format[0] == "u" else None
    _native.dynamic_quantize(x, out, packed, scales, zero_points, group_size)
    return out, scales, zero_points


def dequantize(
    x: Array,
    scales: Array = None,
    zero_points: Array = None,
    offsets: Array = None,
    *,
    format: str | None = None,
    group_size: int | None = None,
    dtype: DType = "float32",
) -> Array:
    """The floats that a matrix of integers or FP8 stands for.

    With a `format`, the rows of `x` are its bytes: "s4", "u4", or one of GGML's such as "q4_k", which need no tables.
    """
    x = check_axes("x", x, "..., rows, columns")
    out = empty(x, [*x.shape[:-1], _native.elements_in(x.shape[-1], format)], dtype)
    _native.reorder((x, format, (scales, zero_points, offsets)), (out, None, (None, None, None)), group_size)
    return out
