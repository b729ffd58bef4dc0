"""Tensor parallelism: each process keeps some of a block's heads and some of its MLP, and their results are summed.

The embedding, the norms and the output layer stay whole in every process.
"""

from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import nn

from .._matmul import linear
from .layers import Linear
from .swap import swap, unswap

# An MLP is cut at multiples of this, so that no group of quantised weights is.
MLP_UNIT = 32


class SummedLinear(Linear):
    """A layer that has only some of its inputs here."""

    group: dist.ProcessGroup

    def sum(self, part: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
        """The parts are float32, so the result is rounded once, as it is in one process."""
        dist.all_reduce(part, group=self.group)
        return part.add_(residual).to(residual.dtype)

    def run(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias, quantize = self.operands()
        return self.sum(linear(x, weight, bias, quantize=quantize, dtype="float32"), x.new_zeros(()))

    def original(self, x: torch.Tensor) -> torch.Tensor:
        part = super().original(x)
        return self.sum(part.to(torch.promote_types(part.dtype, torch.float32)), part.new_zeros(()))


def check_shardable(block: nn.Module, group: dist.ProcessGroup) -> None:
    if (
        isinstance(block.self_attn.o_proj, SummedLinear)
        or type(block.self_attn.o_proj.weight) is not nn.Parameter
    ):
        raise ValueError(
            "invalid group: expected whole layers of floats to share, found shared or quantised ones"
        )
    heads, processes = block.self_attn.k_proj.out_features // block.self_attn.head_dim, group.size()
    if heads < processes:
        raise ValueError(
            f"invalid group: expected at most {heads} processes, one for each key head, found {processes}"
        )


def shard(block: nn.Module, group: dist.ProcessGroup) -> None:
    """Keeps this process's part of a block of the Llama family. The parts need not be equal."""
    attention, mlp, rank, processes = block.self_attn, block.mlp, group.rank(), group.size()

    def part(size: int, unit: int) -> slice:
        units = -(-size // unit)
        return slice(units * rank // processes * unit, units * (rank + 1) // processes * unit)

    keys = part(attention.k_proj.out_features, attention.head_dim)
    queries = part(attention.q_proj.out_features, attention.head_dim * attention.num_key_value_groups)
    hidden = part(mlp.up_proj.out_features, MLP_UNIT)
    for layer, outputs in [
        (attention.q_proj, queries),
        (attention.k_proj, keys),
        (attention.v_proj, keys),
        (mlp.gate_proj, hidden),
        (mlp.up_proj, hidden),
    ]:
        _keep(layer, layer.weight[outputs], None if layer.bias is None else layer.bias[outputs])
    for layer, inputs in (attention.o_proj, queries), (mlp.down_proj, hidden):
        # The bias must be in the sum only once.
        _keep(layer, layer.weight[:, inputs], layer.bias if rank == 0 else None)
        unswap(layer)
        swap(layer, SummedLinear)
        layer.group = group
    block.register_state_dict_pre_hook(_refuse_to_save)


def _keep(layer: nn.Linear, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
    layer.out_features, layer.in_features = weight.shape
    layer.weight, layer.bias = (
        one if one is None else nn.Parameter(one.detach().clone(memory_format=torch.contiguous_format))
        for one in (weight, bias)
    )


def _refuse_to_save(*_: Any) -> NoReturn:
    raise RuntimeError(
        "this process has only a part of the weights. Save the model before it is shared among a group."
    )
