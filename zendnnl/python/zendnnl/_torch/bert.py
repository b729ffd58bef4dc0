"""The blocks of the BERT family: attention and an MLP, each followed by a residual and a layer norm."""

from typing import Any, ClassVar

import torch
from torch import nn

from .._attention import attention
from .._matmul import linear, linears
from .._plan import plan
from .._rows import layer_norm
from .attention import causal_mask
from .block import Block, Changed, activation_of, child, linear_of
from .layers import LayerNorm


@plan
def encoder_block(x: Any, mask: Any, head_size: int, scale: float, activation: str, *parts: Any) -> Any:
    """`parts` are three values for each of Q, K, V, the output, its norm, the up and down layers, and their norm."""
    q, k, v, output, first_norm, up, down, second_norm = (
        parts[at : at + 3] for at in range(0, len(parts), 3)
    )
    projected = linears(x, [q[0], k[0], v[0]], [q[1], k[1], v[1]], quantize=q[2])
    heads = (one.reshape(*x.shape[:2], -1, head_size).swapaxes(1, 2) for one in projected)
    mixed = attention(*heads, mask=mask, scale=scale).swapaxes(1, 2).reshape(*x.shape[:2], -1)
    x = layer_norm(
        linear(mixed, *output[:2], post_ops=[("add", x)], quantize=output[2], dtype="float32"),
        *first_norm,
        dtype=x.dtype,
    )
    hidden = linear(x, *up[:2], post_ops=[activation], quantize=up[2])
    summed = linear(hidden, *down[:2], post_ops=[("add", x)], quantize=down[2], dtype="float32")
    return layer_norm(summed, *second_norm, dtype=x.dtype)


def norm_of(parent: nn.Module, name: str) -> tuple[Any, Any, float]:
    norm = child(parent, name, LayerNorm)
    return norm.weight, norm.bias, norm.eps


class BertBlock(Block):
    classes: ClassVar = {
        "bert": "BertLayer",
        "camembert": "CamembertLayer",
        "electra": "ElectraLayer",
        "ernie": "ErnieLayer",
        "roberta": "RobertaLayer",
        "xlm_roberta": "XLMRobertaLayer",
    }

    def run(self, x: torch.Tensor, attention_mask: Any = None, *_: Any, **options: Any) -> torch.Tensor:
        outer = self.container(self, "attention")
        inner, after = self.container(outer, "self"), self.container(outer, "output")
        first, second = self.container(self, "intermediate"), self.container(self, "output")
        self.check_call(inner, options)
        has_cache = options.get("cache") is not None or options.get("past_key_values") is not None
        if self.is_decoder or has_cache or causal_mask(inner, attention_mask, x.shape[1], options):
            raise Changed("a decoder")
        for parent in inner, after, second:
            child(parent, "dropout", nn.Dropout)
        return encoder_block(
            *(x, attention_mask, inner.attention_head_size, inner.scaling),
            activation_of(first, "intermediate_act_fn"),
            *linear_of(inner, "query", x.dtype),
            *linear_of(inner, "key", x.dtype),
            *linear_of(inner, "value", x.dtype),
            *linear_of(after, "dense", x.dtype),
            *norm_of(after, "LayerNorm"),
            *linear_of(first, "dense", x.dtype),
            *linear_of(second, "dense", x.dtype),
            *norm_of(second, "LayerNorm"),
        )


class DistilBertBlock(Block):
    classes: ClassVar = {"distilbert": "TransformerBlock"}

    def run(self, x: torch.Tensor, attention_mask: Any = None, **options: Any) -> torch.Tensor:
        inner, mlp = self.container(self, "attention"), self.container(self, "ffn")
        self.check_call(inner, options)
        if causal_mask(inner, attention_mask, x.shape[1], options):
            raise Changed("a decoder")
        for parent in inner, mlp:
            child(parent, "dropout", nn.Dropout)
        return encoder_block(
            *(x, attention_mask, inner.attention_head_size, inner.scaling),
            activation_of(mlp, "activation"),
            *linear_of(inner, "q_lin", x.dtype),
            *linear_of(inner, "k_lin", x.dtype),
            *linear_of(inner, "v_lin", x.dtype),
            *linear_of(inner, "out_lin", x.dtype),
            *norm_of(self, "sa_layer_norm"),
            *linear_of(mlp, "lin1", x.dtype),
            *linear_of(mlp, "lin2", x.dtype),
            *norm_of(self, "output_layer_norm"),
        )
