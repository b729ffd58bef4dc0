"""Linear layers and norms."""

from typing import Any

import torch
from torch import nn

from .._matmul import linear
from .._rows import layer_norm, rms_norm
from .quantized_weight import QuantizedWeight
from .swap import Swapped


class Linear(Swapped):
    kind = "linear"

    @classmethod
    def suits(cls, module: nn.Module) -> bool:
        return type(module) is nn.Linear

    def operands(self) -> tuple[Any, torch.Tensor | None, int | None]:
        """The weights as [outputs, inputs], the bias, and how the input is quantised."""
        weight, bias = self.weight, self.bias
        if type(weight) is QuantizedWeight:
            return weight.state.packed, bias, weight.state.activation_group
        return self.plain(weight), bias, None

    def plain(self, weight: torch.Tensor) -> torch.Tensor:
        return weight

    def run(self, x: torch.Tensor) -> torch.Tensor | None:
        if x.dtype is not self.weight.dtype:
            return None
        weight, bias, quantize = self.operands()
        return linear(x, weight, bias, quantize=quantize)


class TransposedLinear(Linear):
    """GPT-2's `Conv1D`, whose weights are [inputs, outputs]."""

    @classmethod
    def suits(cls, module: nn.Module) -> bool:
        return (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")

    def plain(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.T


class LayerNorm(Swapped):
    kind = "norm"

    @classmethod
    def suits(cls, module: nn.Module) -> bool:
        return type(module) is nn.LayerNorm and len(module.normalized_shape) == 1

    def run(self, x: torch.Tensor) -> torch.Tensor | None:
        return (
            layer_norm(x, self.weight, self.bias, self.eps) if x.shape[-1:] == self.normalized_shape else None
        )


class RmsNorm(Swapped):
    """Each family of models has a class of its own for this, so only the check can tell that one is."""

    kind = "norm"

    @classmethod
    def suits(cls, module: nn.Module) -> bool:
        name, parameters = type(module).__name__.lower(), dict(module.named_parameters())
        return (
            name.endswith(("rmsnorm", "layernorm"))
            and not isinstance(module, nn.LayerNorm)
            and list(parameters) == ["weight"]
            and parameters["weight"].ndim == 1
            and isinstance(epsilon_of(module), float)
        )

    def factors(self) -> torch.Tensor:
        return self.weight

    def run(self, x: torch.Tensor) -> torch.Tensor | None:
        return rms_norm(x, self.factors(), epsilon_of(self)) if x.dtype is self.weight.dtype else None


class OffsetRmsNorm(RmsNorm):
    """Gemma's, whose weights are stored less one."""

    def factors(self) -> torch.Tensor:
        return 1 + self.weight.float()


def epsilon_of(norm: nn.Module) -> Any:
    return norm.__dict__.get("variance_epsilon") or norm.__dict__.get("eps")


LAYERS = [Linear, TransposedLinear, LayerNorm, RmsNorm, OffsetRmsNorm]
