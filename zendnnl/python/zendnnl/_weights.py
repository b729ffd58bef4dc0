"""Weights in the order in which the kernels read them."""

from typing import Any, Literal, Self

from . import _native
from ._arrays import Array, DType, as_array, empty
from ._quantize import dequantize

CheckpointFormat = Literal["gptq", "gptq_v2", "awq", "compressed-tensors"]

# The formats that every library of arrays has as a type. The others are unpacked as bytes.
DTYPES = {
    "f32": "float32",
    "bf16": "bfloat16",
    "f16": "float16",
    "s32": "int32",
    "s8": "int8",
    "u8": "uint8",
}


class PackedWeights(_native.Packed):
    """A copy of a layer's weights, which `linear` reads faster than the array. It never changes.

    It lives in memory only: a pickle holds the plain weights, and packs them again for the CPU that loads it.

    Args:
        weight: [outputs, inputs] as PyTorch stores it, or a stack of those for `experts`.
        format: What the rows of a uint8 `weight` are the bytes of: "s4" or "u4", two to a byte with the low half first,
            or a GGML format such as "q4_k".
        scales, zero_points, offsets: An integer q stands for `(q - zero_point) * scale + offset`. Each is [1, 1],
            [outputs, 1] or [outputs, groups].
        group_size: The inputs in a group, if the last group may be short.
    """

    # An empty array of the library that it came from.
    _like: Array
    _group_indices: Array = None

    def __new__(
        cls,
        weight: Array,
        *,
        format: str | None = None,
        scales: Array = None,
        zero_points: Array = None,
        offsets: Array = None,
        group_size: int | None = None,
    ) -> Self:
        self = super().__new__(cls, _native.pack(weight, format, (scales, zero_points, offsets), group_size))
        self._like = empty(as_array("weight", weight), [0])
        return self

    @classmethod
    def from_checkpoint(
        cls,
        format: CheckpointFormat,
        bits: int,
        weights: Array,
        scales: Array,
        zero_points: Array = None,
        *,
        group_size: int | None = None,
        group_indices: Array = None,
    ) -> Self:
        """From the tensors of a quantised layer, exactly as they lie in its checkpoint.

        For GPTQ and AWQ they are `qweight`, `scales`, `qzeros` and `g_idx`. For compressed-tensors they are
        `weight_packed`, `weight_scale`, `weight_zero_point` and `weight_g_idx`.
        """
        packed = _native.pack_checkpoint(
            format, bits, weights, scales, zero_points, group_size, group_indices
        )
        self = super().__new__(cls, packed)
        self._like = empty(as_array("weights", weights), [0])
        if packed.is_act_order:
            self._group_indices = empty(self._like, [self.shape[1]], "int32")
            self._group_indices[:] = group_indices
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the weights, in elements."""
        return self._shape if self._shape[0] != 1 else self._shape[1:]

    def dequantize(self, dtype: DType = "float32", *, rows: Array = None) -> Array:
        """The numbers that it stands for, or only those of some rows, which are int32."""
        weight, tables = self._unpacked(rows)
        if self._group_indices is not None:
            tables = {name: table[:, self._group_indices] for name, table in tables.items()}
        return dequantize(weight, dtype=dtype, **self._options(), **tables)

    def _unpacked(self, rows: Array = None) -> tuple[Array, dict[str, Array]]:
        *stack, outputs, inputs = self.shape
        dtype, cols = (DTYPES[self.format], inputs) if self.format in DTYPES else ("uint8", self._row_bytes)
        outputs = outputs if rows is None else len(rows)
        weight = empty(self._like, [*stack, outputs, cols], dtype)
        scales, zero_points, offsets = (
            table and empty(self._like, [*stack, table[1], outputs], DTYPES[table[0]])
            for table in self._tables
        )
        self._unpack(weight, rows, (scales, zero_points, offsets))
        tables = {"scales": scales, "zero_points": zero_points, "offsets": offsets}
        return weight, {name: table.swapaxes(-1, -2) for name, table in tables.items() if table is not None}

    def _options(self) -> dict[str, Any]:
        has_groups = any(table and table[1] > 1 for table in self._tables)
        return {
            "format": None if self.format in DTYPES else self.format,
            "group_size": self.group_size if has_groups else None,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        weight, tables = self._unpacked()
        if self._group_indices is None:
            return _repack, (weight, self._options() | tables)
        return _repack_act_order, (self.format, weight, tables, self.group_size, self._group_indices)

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"PackedWeights({'x'.join(map(str, self.shape))} {self.format})"


def _repack(weight: Array, options: dict[str, Any]) -> PackedWeights:
    return PackedWeights(weight, **options)


def _repack_act_order(
    format: str, weight: Array, tables: dict[str, Array], group_size: int, group_indices: Array
) -> PackedWeights:
    """Rows of unsigned quants are the words of compressed-tensors, whose zero points are signed."""
    bits = int(format[1:])
    uint8, int8, int32 = (empty(weight, [0], name).dtype for name in ["uint8", "int8", "int32"])
    words = (weight.view(uint8) ^ {"s4": 0x88, "s8": 0x80}.get(format, 0)).view(int32)
    zero_points = (tables["zero_points"] - (1 << bits - 1)).view(int8) if "zero_points" in tables else None
    return PackedWeights.from_checkpoint(
        "compressed-tensors",
        bits,
        words,
        tables["scales"],
        zero_points,
        group_size=group_size,
        group_indices=group_indices,
    )
