"""Turning what follows a matmul or a convolution into its post-ops."""

from typing import Any

import torch
from torch import fx

from .._matmul import linear, matmul
from .convolution import convolution
from .lowering import VIEWS, is_call, is_known, is_ours, stand_in, value

aten = torch.ops.aten
UNARY = {
    aten.hardswish.default: "hardswish",
    aten.relu.default: "relu",
    aten.sigmoid.default: "sigmoid",
    aten.silu.default: "silu",
    aten.tanh.default: "tanh",
}
BINARY = {aten.add.Tensor: "add", aten.mul.Tensor: "mul"}
# Far below the library's limit, and above what a model has.
MAX_POST_OPS = 8


def fuse(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if is_call(node, linear, matmul, convolution):
            while len(node.kwargs.get("post_ops", ())) < MAX_POST_OPS and _fuse_next(graph, node):
                pass


def _fuse_next(graph: fx.Graph, product: fx.Node) -> bool:
    """Takes in the one user of its result, which may see that through views or through a dropout that is off."""
    chain = [product]
    while len(chain[-1].users) == 1 and is_call(
        user := next(iter(chain[-1].users)), *VIEWS, aten.clone.default
    ):
        chain.append(user)
    if len(chain[-1].users) != 1 or not is_ours(user := next(iter(chain[-1].users))):
        return False
    post_op: Any = _unary(user)
    if post_op is None and (product.target is convolution or (operand := _operand(user, chain[-1])) is None):
        return False

    # The chain moves down to the user, as the other operand may be computed after the product.
    with graph.inserting_before(user):
        if post_op is None:
            shape = [-1, value(product).shape[-1]]
            if value(product).ndim != 2 or not isinstance(shape[1], int) or shape[1] == 0:
                return False
            post_op = BINARY[user.target], graph.call_function(aten.reshape.default, (operand, shape))
    for node in chain:
        user.prepend(node)
    product.update_kwarg("post_ops", (*product.kwargs.get("post_ops", ()), post_op))
    stand_in(chain[-1], user)
    user.replace_all_uses_with(chain[-1])
    graph.erase_node(user)
    return True


def _unary(node: fx.Node) -> str | None:
    if is_call(node, aten.gelu.default):
        return "gelu_tanh" if node.kwargs.get("approximate") == "tanh" else "gelu"
    return UNARY.get(node.target) if node.op == "call_function" else None


def _operand(node: fx.Node, result: fx.Node) -> fx.Node | None:
    """The other operand of a sum or a product, if it has the result's shape and type."""
    if not is_call(node, *BINARY) or node.kwargs:
        return None
    other = node.args[node.args[0] is result]
    if (
        other is result
        or not is_ours(other)
        or (value(other).dtype, value(other).ndim) != (value(result).dtype, value(result).ndim)
    ):
        return None
    return other if all(is_known(a == b) for a, b in zip(value(other).shape, value(result).shape)) else None
