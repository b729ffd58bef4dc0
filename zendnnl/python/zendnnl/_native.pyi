from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, final

from typing_extensions import disjoint_base

from ._arrays import Array, Function

_Tables: TypeAlias = tuple[Array, Array, Array]
_Layer: TypeAlias = tuple[Array, Array]
_Stored: TypeAlias = tuple[Array, str | None, Array]
_Side: TypeAlias = tuple[Array, str | None, _Tables]
_Quantize: TypeAlias = int | str | None

VERSION: str

def get_num_threads() -> int: ...
def set_num_threads(threads: int) -> None: ...
def isa() -> str: ...
def elements_in(size: int, format: str | None) -> int: ...

@disjoint_base
class Packed:
    def __new__(cls, packed: Packed) -> Self: ...
    @property
    def format(self) -> str: ...
    @property
    def group_size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def is_act_order(self) -> bool: ...
    @property
    def _shape(self) -> tuple[int, int, int]: ...
    @property
    def _row_bytes(self) -> int: ...
    @property
    def _tables(self) -> list[tuple[str, int] | None]: ...
    def _unpack(self, out: Array, rows: Array, tables: _Tables) -> None: ...

def pack(weight: Array, format: str | None, tables: _Tables, group_size: int | None) -> Packed: ...
def pack_checkpoint(
    format: str,
    bits: int,
    weights: Array,
    scales: Array,
    zero_points: Array,
    group_size: int | None,
    group_indices: Array,
) -> Packed: ...

@final
class Plan:
    @property
    def buffer_bytes(self) -> int: ...

@final
class Recording:
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    def finish(
        self,
        arguments: Sequence[Any],
        results: Sequence[Array],
        buffers: Sequence[Array],
        allocate: Callable[[], Any],
    ) -> Plan: ...

def is_recording() -> bool: ...
def run_first_fit(plans: list[Plan], arguments: tuple[Any, ...]) -> tuple[Plan, Any] | None: ...
def matmul(
    a: Array,
    b: Array,
    is_transposed: bool,
    out: Array,
    bias: Array,
    post_ops: Sequence[Function],
    alpha: float,
    beta: float,
    quantize: _Quantize,
    tables: tuple[_Tables, _Tables] | None,
) -> None: ...
def linears(x: Array, layers: Sequence[_Layer], outs: Sequence[Array], quantize: _Quantize) -> None: ...
def experts(
    x: Array,
    gate: _Layer | None,
    up: _Layer,
    down: _Layer,
    activation: str,
    out: Array,
    post_ops: Sequence[Function],
    quantize: _Quantize,
    choice: object,
) -> None: ...
def attention(
    query: Array,
    key: _Stored,
    value: _Stored,
    out: Array,
    log_sum_exp: Array,
    mask: Array,
    causal: str | None,
    window: tuple[int, int] | None,
    scale: float | None,
    soft_cap: float | None,
    sinks: Array,
    alibi: Array,
    query_starts: Array,
    key_lengths: Array,
    block_table: Array,
) -> None: ...
def append(
    key: Array,
    value: Array,
    slots: Array,
    key_cache: _Stored,
    value_cache: _Stored,
    is_dynamic: Sequence[bool],
) -> None: ...
def elementwise(x: Array, function: Function | None, out: Array) -> None: ...
def softmax(x: Array, axis: int, is_log: bool, out: Array) -> None: ...
def norm(
    x: Array, is_rms: bool, weight: Array, bias: Array, eps: float, residual: Array, out: Array
) -> None: ...
def batch_norm(
    x: Array, axis: int, mean: Array, variance: Array, weight: Array, bias: Array, eps: float, out: Array
) -> None: ...
def rotary(x: Array, cos: Array, sin: Array, is_interleaved: bool, out: Array) -> None: ...
def compare(expected: Array, actual: Array, tolerance: float) -> list[float]: ...
def conv(
    x: Array,
    weight: Array,
    bias: Array,
    strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    dilation: Sequence[int],
    groups: int,
    post_ops: Sequence[Function],
    out: Array,
) -> None: ...
def pool(
    x: Array,
    mode: str,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    out: Array,
) -> None: ...
def embedding(
    table: Array,
    format: str | None,
    tables: _Tables,
    group_size: int | None,
    indices: Array,
    bags: tuple[Array, str, bool] | None,
    weights: Array,
    padding_index: int | None,
    out: Array,
) -> None: ...
def reorder(source: _Side, target: _Side, group_size: int | None) -> None: ...
def dynamic_quantize(
    x: Array, out: Array, format: str | None, scales: Array, zero_points: Array, group_size: int | None
) -> None: ...
