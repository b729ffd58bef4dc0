"""Replacing ATen's operators in a graph by ours. Shapes are read in each call, so they may be dynamic."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._attention import attention
from .._matmul import linear, matmul
from .._rows import layer_norm, rms_norm, softmax
from .check import TOLERANCES
from .convolution import convolution

aten = torch.ops.aten
VIEWS = (aten.view.default, aten._unsafe_view.default)

# Our function, its arguments and its keywords.
Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def value(node: Any) -> Any:
    """The fake tensor that was traced in its place."""
    return node.meta.get("val") if isinstance(node, fx.Node) else None


def stand_in(ours: fx.Node, traced: fx.Node) -> None:
    """Notes that it gives the values of that node, though perhaps with other strides."""
    ours.meta.update(val=value(traced), is_stand_in=True)


def is_call(node: Any, *targets: Any) -> bool:
    return isinstance(node, fx.Node) and node.op == "call_function" and node.target in targets


def is_ours(node: Any) -> bool:
    """Whether it is a tensor that our operators take."""
    tensor = value(node)
    return (
        isinstance(tensor, torch.Tensor)
        and tensor.is_cpu
        and tensor.dtype in TOLERANCES
        and tensor.layout is torch.strided
        and tensor.ndim <= 8
    )


def _mm(a: fx.Node, b: fx.Node, bias: fx.Node | None = None) -> Call:
    if is_call(b, aten.t.default):
        return linear, (a, b.args[0], bias), {}
    return matmul, (a, b), {"bias": bias}


def _addmm(bias: fx.Node, a: fx.Node, b: fx.Node, beta: float = 1, alpha: float = 1) -> Call | None:
    if beta != 1 or alpha != 1:
        return None
    if value(bias).ndim == 1 and is_known(value(bias).shape[0] == value(b).shape[1]):
        return _mm(a, b, bias)
    return matmul, (a, b), {"post_ops": (("add", bias),)}


def _baddbmm(bias: fx.Node, a: fx.Node, b: fx.Node, beta: float = 1, alpha: float = 1) -> Call | None:
    return (
        (matmul, (a, b), {"alpha": alpha, "post_ops": (("add", bias),) if beta else ()})
        if beta in (0, 1)
        else None
    )


def _attention(
    q: fx.Node,
    k: fx.Node,
    v: fx.Node,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: Any = None,
) -> Call | None:
    options = {"mask": attn_mask, "causal": "top_left" if is_causal else None, "scale": scale}
    return None if dropout_p else (attention, (q, k, v), options)


def _layer_norm(x: fx.Node, shape: list[Any], weight: Any, bias: Any, eps: float) -> Call | None:
    return (layer_norm, (x, weight, bias, eps), {}) if len(shape) == 1 and _is_epsilon(eps) else None


def _softmax(x: fx.Node, axis: int, half_to_float: bool) -> Call | None:
    return (softmax, (x, axis), {}) if value(x).ndim and not half_to_float else None


def _convolution(
    x: fx.Node,
    weight: fx.Node,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    is_transposed: bool,
    _: Any,
    groups: int,
) -> Call | None:
    axes = value(x).ndim - 2
    if is_transposed or axes > 2:
        return None
    # One number may stand for both.
    return (
        convolution,
        (x, weight, bias, *((list(pair) * 2)[:axes] for pair in (stride, padding, dilation)), groups),
        {},
    )


def _rms_norm(first: Any, second: Any) -> Call | None:
    """`weight * (x * rsqrt(mean(x ** 2) + eps))`, which each family of models writes out, with casts on either side."""
    for weight, normed in (first, second), (second, first):
        normed = _before_cast(normed)
        if not (is_call(normed, aten.mul.Tensor) and is_call(root := normed.args[1], aten.rsqrt.default)):
            continue
        if not (
            is_call(added := root.args[0], aten.add.Tensor) and is_call(mean := added.args[0], aten.mean.dim)
        ):
            continue
        x, eps = _before_cast(normed.args[0]), added.args[1]
        if (
            is_call(squares := mean.args[0], aten.pow.Tensor_Scalar)
            and (_before_cast(squares.args[0]), squares.args[1]) == (x, 2)
            and (list(mean.args[1] or ()), *mean.args[2:]) in [([-1], True), ([value(x).ndim - 1], True)]
            and not (added.kwargs or mean.kwargs)
            and (isinstance(eps, float) or is_ours(eps) and value(eps).ndim == 0)
            and is_ours(x)
            and is_ours(weight)
            and value(weight).ndim == 1
            and is_known(value(weight).shape[0] == value(x).shape[-1])
        ):
            return scaled_rms_norm, (x, weight, eps, torch.result_type(value(first), value(second))), {}
    return None


def scaled_rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: Any, dtype: torch.dtype) -> torch.Tensor:
    """With `dynamic=True` the epsilon is a tensor, so only a call can tell whether our operator takes it."""
    if _is_epsilon(eps := float(eps)):
        return rms_norm(x, weight, eps, dtype=dtype)
    return torch.rms_norm(x.float(), x.shape[-1:], weight.float(), eps).to(dtype)


def _before_cast(node: Any) -> Any:
    is_cast = is_call(node, aten._to_copy.default) and is_ours(node) and is_ours(node.args[0])
    return node.args[0] if is_cast else node


def _is_epsilon(eps: Any) -> bool:
    return isinstance(eps, float) and 1e-37 < eps < 1e37


def is_known(condition: Any) -> bool:
    """Asking for the truth of a symbol would tie the graph to the shapes at hand."""
    return bool(statically_known_true(condition))


RULES: dict[Any, Callable[..., Call | None]] = {
    aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    aten._softmax.default: _softmax,
    aten.addmm.default: _addmm,
    aten.baddbmm.default: _baddbmm,
    aten.bmm.default: _mm,
    aten.convolution.default: _convolution,
    aten.mm.default: _mm,
    aten.mul.Tensor: _rms_norm,
    aten.native_layer_norm.default: _layer_norm,
}


def lower(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if not is_call(node, *RULES) or not all(map(is_ours, node.all_input_nodes)):
            continue
        # Some also return what only a gradient needs.
        results = [node]
        if isinstance(value(node), tuple | list):
            results = [user for user in node.users if user.users]
            if not all(is_call(user, operator.getitem) and user.args[1] == 0 for user in results):
                continue
        if results and (call := RULES[node.target](*node.args, **node.kwargs)):
            with graph.inserting_before(node):
                ours = graph.call_function(*call)
            stand_in(ours, results[0])
            for result in results:
                result.replace_all_uses_with(ours)
    graph.eliminate_dead_code()
