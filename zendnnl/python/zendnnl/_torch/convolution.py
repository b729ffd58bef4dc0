"""PyTorch's convolutions, in one or two dimensions. Its images have their channels first, and ours have them last."""

from typing import Any

import torch
from torch import nn

from .._image import conv2d
from .._matmul import matmul
from .._rows import copy
from .swap import Swapped


class Conv(Swapped):
    kind = "convolution"

    @classmethod
    def suits(cls, module: nn.Module) -> bool:
        is_conv = type(module) in (nn.Conv1d, nn.Conv2d)
        return is_conv and module.padding_mode == "zeros" and not isinstance(module.padding, str)

    def run(self, x: torch.Tensor) -> torch.Tensor | None:
        """The result has the layout that PyTorch would give it, as the code that follows may count on that."""
        weight, bias = self.weight, self.bias
        if x.ndim != weight.ndim or x.dtype is not weight.dtype:
            return None
        keeps_channels_last = _has_channels_last(x) or _has_channels_last(weight)
        is_pointwise = {*weight.shape[2:], *self.stride, self.groups} == {1} and not any(self.padding)
        if is_pointwise and not keeps_channels_last:
            return _pointwise(x, weight, bias)
        output = convolution(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        return output.detach() if keeps_channels_last else copy(output)


def _has_channels_last(x: torch.Tensor) -> bool:
    return bool(x.ndim == 4 and x.stride(1) == 1 < x.stride(3))


def _pointwise(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """With the weights on the left, neither image is transposed."""
    output = x.new_empty((len(x), len(weight), *x.shape[2:]))
    post_ops = [] if bias is None else [("add", bias[:, None])]
    matmul(weight.flatten(1), x.flatten(2), post_ops=post_ops, out=output.flatten(2))
    return output


def convolution(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    post_ops: Any = (),
) -> torch.Tensor:
    """The result has its channels last in memory."""
    if x.ndim == 3:
        motion = (1, *stride), (0, *padding), (1, *dilation)
        return convolution(x[:, :, None], weight[:, :, None], bias, *motion, groups, post_ops)[:, :, 0]
    x = x.permute(0, 2, 3, 1)
    output = conv2d(
        x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups, post_ops=post_ops
    )
    return output.permute(0, 3, 1, 2)
