"""Choosing what to replace in a model."""

import inspect
import logging
import sys
from typing import Any, Literal, TypeVar

import torch
from torch import nn

from . import parallel
from .check import TOLERANCES, difference
from .convolution import Conv, MaxPool
from .layers import LAYERS
from .quantize import quantize
from .quantized_weight import QuantizedWeight
from .report import Report
from .swap import Swapped, swap, unswap

Model = TypeVar("Model", bound=nn.Module)


def optimize(
    model: Model,
    weights: Literal["int8", "int4"] | None = None,
    *,
    example_inputs: Any = None,
    quantize_activations: bool = True,
    group: "torch.distributed.ProcessGroup | None" = None,
) -> Model:
    """Has a model on the CPU compute in zendnnl. It is changed in place, put in `eval` mode, and returned.

    Blocks of the BERT and Llama families each run as one plan. Elsewhere it replaces linear layers, norms, convolutions
    and transformers' attention. Each is first compared with the original, and `zendnnl.report` says which is which.

    Args:
        weights: Quantises the linear layers, in groups of 32, and logs the error. The floats are not kept.
        example_inputs: For `weights`: a batch of real input, as a dictionary of keywords, a tuple or a tensor. The error
            is measured on it, and it guides the rounding to int4. A text generator needs none, as it writes its own.
        quantize_activations: With `weights`, whether the inputs of those layers are rounded to int8 too, which is faster.
        group: Shares the blocks of a Llama-family model among the processes of a `torch.distributed` group. Each must
            then be given the same input.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"unsupported type of model: expected a torch.nn.Module, found {type(model)}")
    if weights not in (None, "int8", "int4"):
        raise ValueError(f"invalid weights: expected None, 'int8' or 'int4', found {weights!r}")
    if devices := {str(parameter.device) for parameter in model.parameters()} - {"cpu"}:
        raise ValueError(
            f"invalid model: expected weights on the CPU, found some on {', '.join(sorted(devices))}"
        )

    report = model._zendnnl_report = model.__dict__.get("_zendnnl_report") or Report()
    model.eval()
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
    ):
        _replace(model, [*LAYERS, Conv, MaxPool], report)
        if "transformers" in sys.modules:
            from . import stack
            from .bert import BertBlock, DistilBertBlock
            from .llama import LlamaBlock

            _replace_attention(model, report)
            _replace(model, [BertBlock, DistilBertBlock, LlamaBlock], report)
            stack.install(model)
        for name, module in model.named_modules():
            if name not in report.replaced and any(True for _ in module.parameters(recurse=False)):
                report.left.setdefault(name, f"{type(module).__name__} has no replacement")

        if group is not None:
            _shard(model, group)
        if weights is not None:
            quantize(model, weights, quantize_activations, example_inputs, report)
            logging.getLogger("zendnnl").warning("zendnnl: %s", report.quantization())
    return model


def _replace(model: nn.Module, candidates: list[Any], report: Report) -> None:
    for name, module in model.named_modules():
        for candidate in candidates:
            if isinstance(module, Swapped) or not candidate.suits(module):
                continue
            reason = _obstacle(module)
            if reason is None:
                swap(module, candidate)
                if reason := difference(module):
                    unswap(module)
            if reason is None:
                report.replaced[name] = candidate.kind
                report.left.pop(name, None)
            else:
                report.left[name] = reason


def _obstacle(module: nn.Module) -> str | None:
    if "forward" in module.__dict__:
        return "its forward has been replaced already"
    for parameter in module.parameters():
        if type(parameter) not in (nn.Parameter, QuantizedWeight) or parameter.dtype not in TOLERANCES:
            return f"it has a {type(parameter).__name__} of {parameter.dtype}"
    return None


def _replace_attention(model: nn.Module, report: Report) -> None:
    from .attention import NAME, mark

    for name, module in model.named_modules():
        config: Any = getattr(module, "config", None)
        if not hasattr(config, "_attn_implementation"):
            continue
        mark(module)
        if "ALL_ATTENTION_FUNCTIONS" in inspect.unwrap(type(module).forward).__code__.co_names:
            if (implementation := config._attn_implementation) == NAME:
                report.replaced[name] = "attention"
            else:
                report.left[name] = f"its attention is {implementation!r}, and only {NAME!r} is replaced"


def _shard(model: nn.Module, group: "torch.distributed.ProcessGroup") -> None:
    blocks = [
        module for module in model.modules() if isinstance(module, Swapped) and hasattr(module, "self_attn")
    ]
    if not blocks:
        raise ValueError(
            "invalid group: expected a model with blocks of the Llama family to share, found none"
        )
    for block in blocks:
        parallel.check_shardable(block, group)
    for block in blocks:
        parallel.shard(block, group)
