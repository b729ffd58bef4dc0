"""Results that refuse to be differentiated, so that a model still runs where its caller has left gradients on."""

from collections.abc import Callable, Iterable
from typing import Any

import torch


class NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_: Any, compute: Callable[[], Any], *_sources: torch.Tensor) -> Any:
        return compute()

    @staticmethod
    def backward(*_: Any) -> Any:
        raise RuntimeError(
            "zendnnl is for inference, and has no gradients. Train a model that has not been through "
            "zendnnl.optimize or torch.compile(backend='zendnnl')."
        )


def without_gradient(compute: Callable[[], Any], sources: Iterable[Any]) -> Any:
    """What `compute` gives with gradients off. If any of its sources wants one, `backward` is an error."""
    return NoGradient.apply(
        compute, *(one for one in sources if isinstance(one, torch.Tensor) and one.requires_grad)
    )
