"""Gated MLPs, alone or as a mixture of experts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from . import _native
from ._arrays import Array, DType, Function, check_axes, empty
from ._matmul import Quantize, Weights, outputs_of

Gate: TypeAlias = Literal["silu", "gelu", "swiglu_oai"]


@dataclass(frozen=True)
class Routes:
    """The experts of each token, as int32 [tokens, k], and their weights."""

    ids: Array
    weights: Array


@dataclass(frozen=True)
class Router:
    """Chooses each token's experts from `logits` of [tokens, experts]. The `top_k` highest scores are their weights.

    Attributes:
        sigmoid: A score is the sigmoid of its logit, and not the softmax.
        normalize: A token's weights are divided by their sum.
        scale: They are multiplied by this, last of all.
        selection_bias: A value for each expert, which is added to the scores while choosing, but not to the weights.
        groups: The experts are cut into so many runs, and chosen only from the best few of those, as in DeepSeek.
    """

    logits: Array
    top_k: int
    sigmoid: bool = False
    normalize: bool = False
    scale: float = 1.0
    selection_bias: Array = None
    groups: tuple[int, int] = (1, 1)


def gated_mlp(
    x: Array,
    gate: Weights | None,
    up: Weights,
    down: Weights,
    *,
    activation: Gate = "silu",
    biases: tuple[Array, Array, Array] = (None, None, None),
    post_ops: Sequence[Function] = (),
    quantize: Quantize = None,
    dtype: DType = None,
) -> Array:
    """`post_ops(down(activation(gate(x)) * up(x)))`, of three `linear` layers.

    Without `gate`, the gates are the first half of the outputs of `up`, or for "swiglu_oai" its even ones.
    """
    x = check_axes("x", x, "..., inputs")
    out = empty(x, (*x.shape[:-1], outputs_of("down", down)), dtype)
    gates = None if gate is None else (gate, biases[0])
    _native.experts(x, gates, (up, biases[1]), (down, biases[2]), activation, out, post_ops, quantize, None)
    return out


def experts(
    x: Array,
    gate: Weights | None,
    up: Weights,
    down: Weights,
    routing: Router | Routes,
    *,
    activation: Gate = "silu",
    biases: tuple[Array, Array, Array] = (None, None, None),
    quantize: Quantize = None,
    dtype: DType = None,
) -> Array:
    """A mixture-of-experts layer: each token's weighted sum of the `gated_mlp` of its experts.

    Weights are stacks of [experts, outputs, inputs], and biases of [experts, 1, outputs].
    """
    x = check_axes("x", x, "..., inputs")
    out = empty(x, (*x.shape[:-1], outputs_of("down", down, "experts, outputs, inputs")), dtype)
    gates = None if gate is None else (gate, biases[0])
    _native.experts(x, gates, (up, biases[1]), (down, biases[2]), activation, out, (), quantize, routing)
    return out
