"""What the blocks of all families share.

A block's plan skips the `forward` of every module inside it. So each call first makes sure that those are still the
modules that were understood: an adapter, a hook or dropout sends the call through the original code instead.
"""

from typing import Any, ClassVar

from torch import nn

from .attention import NAME, is_ordinary
from .layers import Linear
from .quantized_weight import QuantizedWeight
from .swap import Swapped

# transformers' and PyTorch's classes, by name.
ACTIVATIONS = {
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLU": "relu",
    "SiLU": "silu",
    "SiLUActivation": "silu",
}


class Changed(ValueError):
    """A module in a block is not what its plan stands for."""


class Block(Swapped):
    kind = "block"
    # The folder of each model in transformers, and the class of its block.
    classes: ClassVar[dict[str, str]]

    @classmethod
    def suits(cls, module: nn.Module) -> bool:
        return is_of_transformers(module, cls.classes)

    def example(self, x: Any) -> dict[str, Any]:
        """Keywords to check it with, beside hidden states of [batch, tokens, width]."""
        return {}

    def container(self, parent: nn.Module, name: str) -> Any:
        """A child that is of the block's own model."""
        module = child(parent, name)
        if type(module).__module__ != type(self).__module__:
            raise Changed(name)
        return module

    def check_call(self, attention: nn.Module, options: dict[str, Any]) -> None:
        if (
            self.training
            or nn.modules.module._has_any_global_hook()
            or attention.config._attn_implementation != NAME
            or not is_ordinary(options)
            or options.get("position_bias") is not None
        ):
            raise Changed("the call")


def is_of_transformers(module: nn.Module, classes: dict[str, str]) -> bool:
    """Whether its class is exactly one of these, which are given by the folder of each model."""
    folder = type(module).__module__.rpartition(".modeling_")[2]
    is_theirs = type(module).__module__ == f"transformers.models.{folder}.modeling_{folder}"
    return is_theirs and classes.get(folder) == type(module).__name__


def is_watched(module: nn.Module) -> bool:
    """Whether it is training, or has a pre-hook or a `forward` of its own. Callers check the hooks on its result."""
    return bool(module.training or module._forward_pre_hooks or "forward" in module.__dict__)


def child(parent: nn.Module, name: str, kind: type[nn.Module] = nn.Module) -> Any:
    module = parent._modules.get(name)
    if not isinstance(module, kind) or is_watched(module):
        raise Changed(name)
    # Once asked for hidden states, transformers leaves hooks on the attention too. They only collect its weights.
    if module._forward_hooks and any(
        getattr(hook, "__name__", "") != "output_capturing_hook" for hook in module._forward_hooks.values()
    ):
        raise Changed(name)
    return module


def linear_of(parent: nn.Module, name: str, dtype: Any) -> tuple[Any, Any, int | None]:
    """As `Linear.operands`, without the cost of `nn.Module.__getattr__`."""
    parameters = child(parent, name, Linear)._parameters
    weight, bias = parameters.get("weight"), parameters.get("bias")
    if weight is None or weight.dtype is not dtype or "bias" not in parameters:
        raise Changed(name)
    if type(weight) is QuantizedWeight:
        return weight.state.packed, bias, weight.state.activation_group
    return weight, bias, None


def activation_of(parent: nn.Module, name: str) -> str:
    if (activation := ACTIVATIONS.get(type(child(parent, name)).__name__)) is None:
        raise Changed(name)
    return activation
