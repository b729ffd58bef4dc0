"""Giving a module our `forward`.

Its class becomes a subclass with the same name. It keeps its parameters, children and hooks, and each call reads those
where they lie, so there is no second copy to go stale.
"""

import functools
import itertools
from typing import Any, ClassVar

import torch
from torch import nn
from torch.autograd import forward_ad

from .gradients import without_gradient


class Swapped(nn.Module):  # type: ignore[misc]
    """Runs `run`, or the original `forward` if that cannot take the call."""

    # What the report calls it.
    kind: ClassVar[str]

    def run(self, *args: Any, **kwargs: Any) -> torch.Tensor | None:
        """None, or a `TypeError` or `ValueError` from an operator, leaves the call to the original."""
        raise NotImplementedError

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_eager(args):
            try:
                output = (
                    self._run_with_gradients_on(args, kwargs)
                    if torch.is_grad_enabled()
                    else self.run(*args, **kwargs)
                )
            except (TypeError, ValueError):
                # Such as float64. If the input is bad, PyTorch's own message follows.
                output = None
            if output is not None:
                return output
        return self.original(*args, **kwargs)

    def original(self, *args: Any, **kwargs: Any) -> Any:
        return super().forward(*args, **kwargs)

    def _run_with_gradients_on(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        sources = itertools.chain(args, kwargs.values(), self.parameters())
        return without_gradient(lambda: self.run(*args, **kwargs), sources)

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return _new, type(self).__bases__, self.__getstate__()


def is_eager(args: tuple[Any, ...]) -> bool:
    """Whether the first argument is an ordinary tensor, with nothing watching or changing PyTorch's operators."""
    return (
        not torch.compiler.is_compiling()
        and len(args) > 0
        and type(args[0]) is torch.Tensor
        and args[0].is_cpu
        and not args[0].is_nested
        and forward_ad._current_level < 0
        and not torch.is_autocast_enabled("cpu")
        and torch._C._get_tracing_state() is None
    )


@functools.cache
def _subclass(ours: Any, original: Any) -> type[Swapped]:
    # transformers reads a class's name, module and signature.
    forward = functools.wraps(original.forward)(_copy_of(ours.forward))
    return type(original.__name__, (ours, original), {"__module__": original.__module__, "forward": forward})


def _copy_of(function: Any) -> Any:
    return type(function)(function.__code__, function.__globals__, closure=function.__closure__)


def _new(ours: type, original: type) -> Swapped:
    return object.__new__(_subclass(ours, original))


def swap(module: nn.Module, ours: type) -> None:
    module.__class__ = _subclass(ours, module.__class__)


def unswap(module: nn.Module) -> None:
    module.__class__ = type(module).__bases__[1]
