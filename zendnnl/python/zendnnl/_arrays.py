"""Making results of the same kind as the arguments."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy

# A NumPy array, a PyTorch tensor, or anything else with DLPack or the buffer protocol.
Array: TypeAlias = Any
# NumPy's or PyTorch's, or a name that both use, such as "float32".
DType: TypeAlias = Any
# A name, or a tuple of one and its parameters or operands: "gelu", ("leaky_relu", 0.1), ("add", residual).
Function: TypeAlias = str | tuple[Any, ...]


def as_array(name: str, x: Array) -> Array:
    """The same memory, with a `shape` and a `dtype`."""
    if hasattr(x, "dtype"):
        return x
    if hasattr(x, "__dlpack__"):
        return numpy.from_dlpack(x)
    try:
        return numpy.asarray(memoryview(x))
    except TypeError:
        raise TypeError(
            f"unsupported type of {name}: expected an array or a tensor, found {type(x)}"
        ) from None


def empty(like: Array, shape: Sequence[int], dtype: DType = None) -> Array:
    """A dense array from the library of `like`, and by default of its type."""
    if isinstance(like, Traced):
        return like.new_result(shape, dtype)
    if not hasattr(like, "new_empty"):
        return numpy.empty(shape, like.dtype if dtype is None else _name(dtype))
    if dtype is not None and not isinstance(dtype, sys.modules["torch"].dtype):
        dtype = getattr(sys.modules["torch"], _name(dtype))
    if not like.is_cpu:
        raise ValueError(f"invalid device: expected the CPU, found {like.device}")
    try:
        return like.new_empty(shape, dtype=dtype)
    except RuntimeError as error:
        if "allocate" not in str(error) and "overflow" not in str(error):
            raise
        raise MemoryError(f"out of memory: cannot allocate a result of {list(shape)}") from None


def _name(dtype: DType) -> str:
    name = str(dtype).removeprefix("torch.")
    return name if name in ("bfloat16", "float8_e4m3fn") or name != str(dtype) else numpy.dtype(dtype).name


def result(out: Array, name: str, x: Array, dtype: DType = None) -> Array:
    """`out`, or else a new array with the shape of `x`."""
    if out is not None:
        return out
    x = as_array(name, x)
    return empty(x, x.shape, dtype)


def check_axes(name: str, x: Array, axes: str) -> Array:
    """`x` as an array, if it has those axes. Any number of them may stand for a leading "..."."""
    x, names = as_array(name, x), axes.split(", ")
    if len(x.shape) < len(names) - 1 if names[0] == "..." else len(x.shape) != len(names):
        raise ValueError(f"invalid {name}: expected the axes [{axes}], found {list(x.shape)}")
    return x


def is_float(x: Array) -> bool:
    return "float" in str(x.dtype)


class Traced:
    """An array while a plan is being recorded.

    It can be viewed, and passed to zendnnl's operators. It has no arithmetic and no values, since a plan could repeat
    neither.
    """

    __slots__ = ("_results", "_traced_array")

    def __init__(self, array: Array, results: list[Array]) -> None:
        self._traced_array = array
        # Of all the operators so far. They are kept, so that no two have one address.
        self._results = results

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._traced_array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self._traced_array.dtype

    @property
    def T(self) -> "Traced":
        return Traced(self._traced_array.T, self._results)

    def __getitem__(self, index: Any) -> "Traced":
        return Traced(self._traced_array[index], self._results)

    def reshape(self, *shape: Any) -> "Traced":
        return Traced(self._traced_array.reshape(*shape), self._results)

    def swapaxes(self, first: int, second: int) -> "Traced":
        return Traced(self._traced_array.swapaxes(first, second), self._results)

    def new_result(self, shape: Sequence[int], dtype: DType) -> "Traced":
        self._results.append(empty(self._traced_array, shape, dtype))
        return Traced(self._results[-1], self._results)

    def __bool__(self) -> bool:
        raise TypeError("a plan cannot depend on the values of an array")

    def __eq__(self, _: object) -> bool:
        return bool(self)
