"""Our attention, in the place of "sdpa" in transformers' `AttentionInterface`.

It passes on the calls of every module that `optimize` has not marked. A name of its own would have to be written into
the model's configuration, which other models may share, and which parts of transformers compare with "sdpa".
"""

from typing import Any, Literal

import torch
from torch import nn
from transformers import AttentionInterface

from .._attention import attention
from .gradients import without_gradient
from .swap import is_eager

NAME = "sdpa"
ORIGINAL = AttentionInterface()[NAME]


def causal_mask(
    module: nn.Module, mask: Any, queries: int, options: dict[str, Any]
) -> Literal["top_left"] | None:
    """transformers leaves a mask out when it would be just PyTorch's `is_causal`, or for one query would hide nothing."""
    is_causal = options.get("is_causal")
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    return "top_left" if is_causal and mask is None and queries > 1 else None


def is_ordinary(options: dict[str, Any]) -> bool:
    """Whether the keywords of a call ask for nothing that only transformers' own function can do."""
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
    *others: Any,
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

    if is_eager((query,)) and hasattr(module, "_zendnnl_attend") and is_ordinary(options) and not others:
        try:
            sources = query, key, value, attention_mask, options.get("position_bias")
            return without_gradient(compute, sources) if torch.is_grad_enabled() else compute(), None
        except (TypeError, ValueError):
            # As in `Swapped.forward`.
            pass
    return ORIGINAL(module, query, key, value, attention_mask, *others, **options)


def mark(module: nn.Module) -> None:
    # Unpickling a module that holds the function imports this file, which registers it.
    module._zendnnl_attend = attend


AttentionInterface.register(NAME, attend)
