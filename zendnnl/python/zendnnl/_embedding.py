"""Looking up the rows of a table."""

from typing import Literal

from . import _native
from ._arrays import Array, DType, check_axes, empty


def _rows(table: Array, format: str | None, shape: list[int], dtype: DType) -> Array:
    table = check_axes("table", table, "rows, columns")
    size = table.shape[1]
    rowwise = {"rowwise_u8": size - 8, "rowwise_u4": 2 * (size - 4)}
    cols = max(rowwise[format], 0) if format in rowwise else _native.elements_in(size, format)
    return empty(table, [*shape, cols], "float32" if dtype is None and table.dtype.itemsize == 1 else dtype)


def embedding(
    table: Array,
    indices: Array,
    *,
    padding_index: int | None = None,
    format: str | None = None,
    scales: Array = None,
    zero_points: Array = None,
    group_size: int | None = None,
    dtype: DType = None,
) -> Array:
    """`table[indices]`. An index out of range is an error, and `padding_index` gives zeros.

    A quantised table is described as for `dequantize`. Its `format` may also be "rowwise_u8" or "rowwise_u4", which are
    what PyTorch's `embedding_bag_byte_prepack` and `embedding_bag_4bit_prepack` make.
    """
    out = _rows(table, format, list(check_axes("indices", indices, "...").shape), dtype)
    _native.embedding(
        table, format, (scales, zero_points, None), group_size, indices, None, None, padding_index, out
    )
    return out


def embedding_bag(
    table: Array,
    indices: Array,
    offsets: Array,
    *,
    mode: Literal["sum", "mean", "max"] = "sum",
    weights: Array = None,
    include_last_offset: bool = False,
    padding_index: int | None = None,
    format: str | None = None,
    scales: Array = None,
    zero_points: Array = None,
    group_size: int | None = None,
    dtype: DType = None,
) -> Array:
    """A row for each offset, from the rows of the indices between it and the next. An empty bag gives zeros.

    `weights` is float32, with a factor for each index. `padding_index` is left out of every bag. The table is as for
    `embedding`.
    """
    count = max(check_axes("offsets", offsets, "bags").shape[0] - include_last_offset, 0)
    out, bags = _rows(table, format, [count], dtype), (offsets, mode, include_last_offset)
    tables = scales, zero_points, None
    _native.embedding(table, format, tables, group_size, indices, bags, weights, padding_index, out)
    return out
