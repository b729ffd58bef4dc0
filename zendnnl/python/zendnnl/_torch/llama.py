"""The blocks of the Llama family: attention with rotary embedding, and a gated MLP, each after an RMS norm."""

from typing import Any, ClassVar

import torch
from torch import nn

from .._attention import append_kv, attention
from .._experts import gated_mlp
from .._matmul import linear, linears
from .._plan import plan
from .._rows import rms_norm, rotary
from . import kv_cache
from .attention import causal_mask
from .block import Block, Changed, activation_of, child, linear_of
from .layers import RmsNorm
from .parallel import SummedLinear

# A plan's arguments are flat, so a block's are two lists, end to end:
#   before: the size of a head; a weight and an epsilon for the norms of the input, Q and K; and the layers Q, K and V
#   after:  whether it is a shard; the layer after the attention; and unless it is, the MLP: a weight and an epsilon for
#           its norm, its activation, and the layers gate, up and down
# A layer is its weights, its bias, and how its input is quantised.
BEFORE, LAYER = 16, 3


@plan
def project(x: Any, cos: Any, sin: Any, head_size: int, *parts: Any) -> Any:
    """Q, K and V, with the heads of each token side by side."""
    norm, q_norm, k_norm, layers = parts[0:2], parts[2:4], parts[4:6], parts[6:]
    q, k, v = linears(rms_norm(x, *norm), layers[0::3], layers[1::3], quantize=layers[2])
    # transformers gives each angle twice.
    cos, sin = (table[:, None, :, : table.shape[2] // 2] for table in (cos, sin))
    for heads, (weight, eps) in (_heads(q, head_size), q_norm), (_heads(k, head_size), k_norm):
        if weight is not None:
            rms_norm(heads, weight, eps, out=heads)
        rotary(heads, cos, sin, out=heads)
    return q, k, v


def _heads(x: Any, size: int) -> Any:
    return x.reshape(*x.shape[:2], -1, size).swapaxes(1, 2)


def _mlp(x: Any, weight: Any, eps: float, activation: Any, *layers: Any, **options: Any) -> Any:
    normed = rms_norm(x, weight, eps)
    return gated_mlp(
        normed, *layers[0::3], activation=activation, biases=layers[1::3], quantize=layers[2], **options
    )


@plan
def decoder_block(x: Any, cos: Any, sin: Any, mask: Any, causal: Any, scale: float, *rest: Any) -> Any:
    """`rest` is the room of the keys and the values, the slots and the lengths, or four of None, and then the lists."""
    (keys, values, slots, lengths), parts = rest[:4], rest[4:]
    q, k, v = (_heads(one, parts[0]) for one in project(x, cos, sin, *parts[:BEFORE]))
    if keys is not None:
        append_kv(k, v, keys, values, slots)
        k, v = keys, values
    mixed = attention(q, k, v, mask=mask, causal=causal, scale=scale, key_lengths=lengths)
    return finish(x, mixed, *parts[BEFORE:])


@plan
def finish(x: Any, mixed: Any, is_shard: bool, *parts: Any) -> Any:
    """What comes after the attention. A shard stops before the MLP, with its own part of the sum."""
    (weight, bias, quantize), mixed = parts[:LAYER], mixed.swapaxes(1, 2).reshape(*x.shape[:2], -1)
    if is_shard:
        return linear(mixed, weight, bias, quantize=quantize, dtype="float32")
    x = linear(mixed, weight, bias, post_ops=[("add", x)], quantize=quantize)
    return _mlp(x, *parts[LAYER:], post_ops=[("add", x)])


@plan
def mlp_of_shard(x: Any, *parts: Any) -> Any:
    return _mlp(x, *parts, dtype="float32")


def norm_of(parent: nn.Module, name: str) -> tuple[Any, float]:
    norm = child(parent, name, RmsNorm)
    return norm._parameters.get("weight"), norm.variance_epsilon


class LlamaBlock(Block):
    classes: ClassVar = {
        "llama": "LlamaDecoderLayer",
        "mistral": "MistralDecoderLayer",
        "qwen2": "Qwen2DecoderLayer",
        "qwen3": "Qwen3DecoderLayer",
    }

    def example(self, x: Any) -> dict[str, Any]:
        angles = (
            torch.linspace(0, 9, x.shape[1] * self.self_attn.head_dim // 2)
            .reshape(1, x.shape[1], -1)
            .repeat(1, 1, 2)
        )
        return {"position_embeddings": (angles.cos(), angles.sin())}

    def forward(self, *args: Any, **options: Any) -> Any:
        if (stack := options.pop("zendnnl_stack", None)) is None:
            return super().forward(*args, **options)
        return stack.add(self, *args, **options)

    def run(self, x: torch.Tensor, **options: Any) -> torch.Tensor:
        call = BlockCall(self, x, options)
        if not call.is_shard:
            return call.attend(x)
        x = self.self_attn.o_proj.sum(call.attend(x), x)
        return self.mlp.down_proj.sum(mlp_of_shard(x, *call.mlp), x)


class BlockCall:
    """The operands of one call of a block, taken from its modules as they are now. `x` gives only a shape and a type."""

    def __init__(self, block: Block, x: torch.Tensor, options: dict[str, Any]) -> None:
        inner, mlp, dtype = block.container(block, "self_attn"), block.container(block, "mlp"), x.dtype
        block.check_call(inner, options)
        if (activation := activation_of(mlp, "act_fn")) not in ("silu", "gelu"):
            raise Changed("act_fn")
        has_head_norms = "q_norm" in inner._modules
        self.before = (
            inner.head_dim,
            *norm_of(block, "input_layernorm"),
            *(norm_of(inner, "q_norm") + norm_of(inner, "k_norm") if has_head_norms else (None,) * 4),
            *linear_of(inner, "q_proj", dtype),
            *linear_of(inner, "k_proj", dtype),
            *linear_of(inner, "v_proj", dtype),
        )
        self.mlp = (
            *norm_of(block, "post_attention_layernorm"),
            activation,
            *linear_of(mlp, "gate_proj", dtype),
            *linear_of(mlp, "up_proj", dtype),
            *linear_of(mlp, "down_proj", dtype),
        )
        self.is_shard = isinstance(inner._modules.get("o_proj"), SummedLinear)
        self.after = (self.is_shard, *linear_of(inner, "o_proj", dtype), *(() if self.is_shard else self.mlp))

        self.options, self.index, self.tokens = options, inner.layer_idx, x.shape[1]
        self.cos, self.sin = options.get("position_embeddings", ())
        self.mask, self.scale = options.get("attention_mask"), inner.scaling
        self.causal = causal_mask(inner, self.mask, self.tokens, options)
        # transformers has had both names.
        self.cache = options.get("cache", options.get("past_key_values"))
        self.room = None
        if (layer := kv_cache.plain_layer(self.cache, self.index)) is not None:
            # The weights of K say how many heads there are, as a shard has only some.
            heads = self.before[-6].shape[0] // inner.head_dim
            self.layer, self.room = layer, kv_cache.room_for(layer, x, heads, inner.head_dim)

    def arguments(self) -> tuple[Any, ...]:
        """Those of `decoder_block` after `x`."""
        mask, room = self.mask, self.room
        if room and mask is not None and self.tokens == 1 and mask.shape[-1] == room.length + 1:
            # So that the next tokens have the same shapes. What lies past the lengths is not read.
            mask = nn.functional.pad(mask, (0, room.capacity - mask.shape[-1]))
        cached = (room.keys, room.values, *room.places(self.tokens)) if room else (None,) * 4
        return self.cos, self.sin, mask, self.causal, self.scale, *cached, *self.before, *self.after

    def commit(self) -> None:
        """Shows the cache the tokens that `decoder_block` has written."""
        if self.room:
            self.room.commit(self.layer, self.tokens)

    def attend(self, x: torch.Tensor) -> torch.Tensor:
        """The whole block, or a shard's part of the sum after the attention."""
        if self.room or self.cache is None:
            x = decoder_block(x, *self.arguments())
            self.commit()
            return x

        # A cache of another kind is left to update itself, between two plans.
        q, k, v = (_heads(one, self.before[0]) for one in project(x, self.cos, self.sin, *self.before))
        try:
            k, v = self.cache.update(k, v, self.index, kwargs=self.options)
            return finish(
                x, attention(q, k, v, mask=self.mask, causal=self.causal, scale=self.scale), *self.after
            )
        except (TypeError, ValueError) as error:
            # The original would append the same tokens again.
            raise RuntimeError(str(error)) from error
