"""PyTorch's convolutions, in one or two dimensions, and its max pooling.

Its images have their channels first, and ours have them last.
"""

import math
from typing import Any

import torch
from torch import nn

from .._image import conv2d, max_pool2d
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
        if not keeps_channels_last and self._suits_channels_first(x):
            return self._channels_first(x, weight, bias)
        output = convolution(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        return output.detach() if keeps_channels_last else copy(output)

    def _suits_channels_first(self, x: torch.Tensor) -> bool:
        """Whether copying the windows is less work than moving the channels of the filter and of both images."""
        pixels = len(x) * math.prod(x.shape[2:]) // math.prod(self.stride)
        return bool(self.groups == 1 and (math.prod(self.kernel_size) == 1 or pixels <= self.out_channels))

    def _channels_first(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        """The filter is the left operand of a product, and each window is a column of the right one."""
        is_pointwise = {*weight.shape[2:], *self.stride} == {1} and not any(self.padding)
        windows = x if is_pointwise else self._windows(x, weight.shape[2:])
        output = x.new_empty((len(x), len(weight), *windows.shape[2:]))
        post_ops = [] if bias is None else [("add", bias[:, None])]
        matmul(weight.flatten(1), windows.flatten(2), post_ops=post_ops, out=output.flatten(2))
        return output

    def _windows(self, x: torch.Tensor, window: Any) -> torch.Tensor:
        """An image with the output's pixels, and a channel for each channel and tap of the input."""
        x = nn.functional.pad(x, [side for side in self.padding[::-1] for _ in range(2)])
        for axis, (taps, stride, step) in enumerate(zip(window, self.stride, self.dilation), 2):
            x = x.unfold(axis, (taps - 1) * step + 1, stride)[..., ::step]
        first_tap = 2 + len(window)
        return x.permute(0, 1, *range(first_tap, x.ndim), *range(2, first_tap)).flatten(1, first_tap - 1)


class MaxPool(Swapped):
    kind = "pooling"

    @classmethod
    def suits(cls, module: nn.Module) -> bool:
        return type(module) is nn.MaxPool2d

    def run(self, x: torch.Tensor) -> torch.Tensor | None:
        if (
            x.ndim != 4
            or not x.is_floating_point()
            or self.dilation != 1
            or self.ceil_mode
            or self.return_indices
        ):
            return None
        output = max_pool2d(x.permute(0, 2, 3, 1), self.kernel_size, stride=self.stride, padding=self.padding)
        output = output.permute(0, 3, 1, 2)
        return output.detach() if _has_channels_last(x) else copy(output)


def _has_channels_last(x: torch.Tensor) -> bool:
    return bool(x.ndim == 4 and x.stride(1) == 1 < x.stride(3))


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
