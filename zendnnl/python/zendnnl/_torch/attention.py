"""Our attention, as an implementation in transformers' `AttentionInterface`. It takes the masks of "sdpa"."""

from typing import Any, Literal

import torch
from torch import nn
from transformers import AttentionInterface, AttentionMaskInterface

from .._attention import attention
from .gradients import without_gradient
from .swap import is_eager

NAME = "zendnnl"


def causal_mask(
    module: nn.Module, mask: Any, queries: int, options: dict[str, Any]
) -> Literal["top_left"] | None:
    """transformers leaves a mask out when it would be just PyTorch's `is_causal`, or for one query would hide nothing."""
    is_causal = options.get("is_causal")
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    return "top_left" if is_causal and mask is None and queries > 1 else None


def is_ordinary(options: dict[str, Any]) -> bool:
    """Whether the keywords of a call ask for nothing that only "sdpa" knows what to do with."""
    return not (
        options.get("dropout") or options.get("output_attentions") or options.get("softcap") is not None
    )


def _with_bias(mask: torch.Tensor | None, bias: torch.Tensor) -> torch.Tensor:
    if mask is None:
        return bias
    return bias.where(mask, -torch.inf) if mask.dtype is torch.bool else bias + mask


def attend(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    **options: Any,
) -> Any:
    """Returns a tensor of [batch, tokens, heads, size], and None in the place of the softmax's weights."""

    def compute() -> torch.Tensor:
        mask, causal = attention_mask, causal_mask(module, attention_mask, query.shape[2], options)
        if (bias := options.get("position_bias")) is not None:
            mask = _with_bias(mask, bias)
        batch, heads, tokens, _ = query.shape
        output = query.new_empty((batch, tokens, heads, value.shape[3]))
        attention(
            query,
            key,
            value,
            mask=mask,
            causal=causal,
            scale=options.get("scaling"),
            out=output.transpose(1, 2),
        )
        return output

    if is_eager((query,)) and is_ordinary(options):
        try:
            sources = query, key, value, attention_mask, options.get("position_bias")
            return without_gradient(compute, sources) if torch.is_grad_enabled() else compute(), None
        except (TypeError, ValueError):
            # As in `Swapped.forward`.
            pass
    return SDPA(module, query, key, value, attention_mask, **options)


SDPA = AttentionInterface()["sdpa"]
AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
