"""The `weight` of a quantised layer: a tensor that holds only packed weights.

Reading it, as a tied embedding or `state_dict` does, gives the floats that it stands for. Replacing all of it, as
`load_state_dict` does, quantises again. Any other change is refused, since a small one would be lost in the rounding.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from .._weights import PackedWeights

aten = torch.ops.aten


@dataclass
class State:
    """What a weight shares with its `data` and its detached aliases."""

    packed: PackedWeights
    # Makes those from [outputs, inputs]. Weights from a checkpoint have none.
    quantizer: Callable[[torch.Tensor], PackedWeights] | None = None
    # The activations that share a scale in int8, or None if they stay floats.
    activation_group: int | None = None
    # Whether the tensor is [inputs, outputs].
    is_transposed: bool = False


class ReadOnly(torch.Tensor):  # type: ignore[misc]
    """A tensor whose values are a copy, so that a write to it, or to a view of it, would be lost."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _values: torch.Tensor

    @staticmethod
    def of(values: torch.Tensor) -> "ReadOnly":
        view: ReadOnly = torch.Tensor._make_wrapper_subclass(
            ReadOnly, values.shape, values.stride(), dtype=values.dtype, device="cpu"
        )
        view._values = values
        return view

    def dequantize(self) -> torch.Tensor:
        return self._values

    def share_memory_(self) -> Self:
        """It has no storage for PyTorch to move. Another process gets a copy, by `fork` or in a pickle."""
        return self

    def tolist(self) -> Any:
        return self.dequantize().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.dequantize().numpy(force=force)
        array.flags.writeable = False
        return array

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema
        for index, argument in enumerate(schema.arguments):
            if argument.is_write:
                tree_map_only(
                    ReadOnly, _refuse, args[index] if index < len(args) else kwargs.get(argument.name)
                )
        args, kwargs = tree_map_only(ReadOnly, lambda one: one.dequantize(), (args, kwargs))
        result = func(*args, **kwargs)
        return tree_map_only(torch.Tensor, ReadOnly.of, result) if func.is_view else result


def _refuse(_: Any) -> NoReturn:
    raise RuntimeError(
        "these weights are quantised, and cannot be changed in place. Change them before zendnnl.optimize."
    )


class QuantizedWeight(ReadOnly):
    state: State
    # What `state_dict` last gave for it.
    _saved: "weakref.ref[torch.Tensor] | None" = None

    def __new__(cls, state: State, dtype: torch.dtype) -> Self:
        shape = state.packed.shape[:: -1 if state.is_transposed else 1]
        self: Self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device="cpu")
        self.state = state
        return self

    def dequantize(self) -> torch.Tensor:
        values = self._floats()
        return values.T.contiguous() if self.state.is_transposed else values

    def _floats(self, rows: torch.Tensor | None = None) -> torch.Tensor:
        dtype = torch.float32 if self.dtype is torch.float64 else self.dtype
        return self.state.packed.dequantize(dtype, rows=rows).to(self.dtype)

    def _replace(self, values: torch.Tensor) -> None:
        # `model.to(dtype)` comes here, and must not round the weights a second time.
        if isinstance(values, QuantizedWeight) and values.state.packed is self.state.packed:
            return
        if self.state.quantizer is None or values.shape != self.shape:
            _refuse(self)
        values = values.dequantize() if isinstance(values, ReadOnly) else values.detach().cpu()
        values = values.float() if values.dtype is torch.float64 else values
        self.state.packed = self.state.quantizer(values.T if self.state.is_transposed else values)

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        self._replace(values)
        torch.Tensor.data.__set__(self, QuantizedWeight(self.state, values.dtype))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self, kwargs = args[0] if args else None, kwargs or {}
        if isinstance(self, QuantizedWeight):
            dtype, device = kwargs.get("dtype") or self.dtype, kwargs.get("device") or self.device
            if func in (aten.detach.default, aten.alias.default):
                return QuantizedWeight(self.state, self.dtype)
            if func is aten._to_copy.default and dtype.is_floating_point and device.type == "cpu":
                return QuantizedWeight(replace(self.state), dtype)
            if func is aten.copy_.default:
                self._replace(args[1])
                return self
            if func is aten.embedding.default and not self.state.is_transposed:
                return self._rows(args[1])
        return super().__torch_dispatch__(func, types, args, kwargs)

    def _rows(self, indices: torch.Tensor) -> torch.Tensor:
        try:
            rows = self._floats(indices.reshape(-1).clamp(-1, len(self)).int())
        except ValueError as error:
            raise IndexError("index out of range in self") from error
        return rows.reshape(*indices.shape, self.shape[1])

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return as_parameter, (self.state, self.dtype)

    def __deepcopy__(self, _: Any) -> nn.Parameter:
        return as_parameter(replace(self.state), self.dtype)

    def __repr__(self) -> str:
        return f"QuantizedWeight({self.state.packed}, dtype={self.dtype})"


def as_parameter(state: State, dtype: torch.dtype) -> nn.Parameter:
    return nn.Parameter(QuantizedWeight(state, dtype), requires_grad=False)


def owners(model: nn.Module) -> dict[int, list[tuple[nn.Module, str]]]:
    """By its id, everywhere that each parameter is. A tied one is in several places."""
    places: dict[int, list[tuple[nn.Module, str]]] = {}
    for module in model.modules():
        for name, parameter in module._parameters.items():
            places.setdefault(id(parameter), []).append((module, name))
    return places


def install(state: State, places: list[tuple[nn.Module, str]]) -> None:
    """Puts quantised weights in the place of a parameter."""
    weight = as_parameter(state, getattr(*places[0]).dtype)
    for module, name in places:
        module._parameters[name] = weight
        module.register_state_dict_post_hook(_save_floats)


def _save_floats(module: nn.Module, state_dict: dict[str, Any], prefix: str, _: Any) -> None:
    for name, weight in module._parameters.items():
        if isinstance(weight, QuantizedWeight):
            # Tied weights stay one tensor.
            saved = weight._saved and weight._saved()
            if saved is None or not any(saved is other for other in state_dict.values()):
                # It is a copy, so a write to it would be lost. PyTorch refuses one to an inference tensor.
                with torch.inference_mode():
                    saved = weight.dequantize()
            state_dict[prefix + name], weight._saved = saved, weakref.ref(saved)
