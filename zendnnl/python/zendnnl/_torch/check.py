"""Comparing what replaces a module with the module's own code."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from .convolution import Conv
from .layers import Linear
from .swap import Swapped

TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2e-2, torch.float16: 4e-3}


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The norm of the difference, over that of the expected values."""
    expected = expected.float()
    return float((actual - expected).norm() / expected.norm().clamp(min=torch.finfo(torch.float32).tiny))


def difference(module: Swapped) -> str | None:
    """Why it cannot stand in for the original, if it cannot."""
    generator = torch.Generator().manual_seed(0)
    try:
        with _parameters_for_check(module, generator):
            for x in _inputs(module, generator):
                options = module.example(x) if module.kind == "block" else {}
                actual, expected = module.run(x, **options), module.original(x, **options)
                if not isinstance(expected, torch.Tensor) or actual is None or actual.shape != expected.shape:
                    return "its result is of another form"
                if not (error := relative_error(actual, expected)) <= TOLERANCES[x.dtype]:
                    return f"its result differs by {error:.1g}"
    except Exception as error:  # noqa: BLE001  The original is anyone's code.
        return f"it could not be checked: {error!r}"
    return None


def _inputs(module: Swapped, generator: torch.Generator) -> list[torch.Tensor]:
    if isinstance(module, Linear):
        shape, dtype = [2, module.operands()[0].shape[1]], module.weight.dtype
    elif isinstance(module, Conv):
        sides = [taps * step + 2 for taps, step in zip(module.kernel_size, module.dilation)]
        shape, dtype = [1, module.in_channels, *sides], module.weight.dtype
    elif module.kind == "pooling":
        shape, dtype = [1, 2, 32, 32], torch.float32
    elif module.kind == "block":
        shape, dtype = (
            [2, 3, next(one for one in module.modules() if isinstance(one, Linear)).in_features],
            torch.float32,
        )
    else:
        width = module.normalized_shape[0] if isinstance(module, nn.LayerNorm) else len(module.weight)
        # The mean tells a layer norm from an RMS norm, and the small values show the epsilon.
        x = torch.randn(2, 3, width, generator=generator, dtype=torch.float32) + 1
        return [x, x * 1e-3]
    return [torch.randn(shape, generator=generator, dtype=torch.float32).to(dtype)]


@contextlib.contextmanager
def _parameters_for_check(module: Swapped, generator: torch.Generator) -> Iterator[None]:
    """Rounding to 16 bits would hide a small difference, so norms and blocks are checked in float32.

    A norm's weights are random too, as the usual ones and zeros make several formulas agree.
    """
    owners = [] if isinstance(module, Linear | Conv) else list(module.modules())
    kept: list[dict[str, Any]] = [dict(owner._parameters) for owner in owners]
    try:
        for owner in owners:
            for name, parameter in owner._parameters.items():
                if parameter is not None and module.kind == "norm":
                    owner._parameters[name] = torch.randn(
                        parameter.shape, generator=generator, dtype=torch.float32
                    )
                elif parameter is not None:
                    owner._parameters[name] = parameter.float()
        yield
    finally:
        for owner, parameters in zip(owners, kept):
            owner._parameters.update(parameters)
