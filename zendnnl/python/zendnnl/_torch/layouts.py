"""Letting our results keep other strides than were traced: a convolution's has its channels last.

The graph has no operator that works in place, so inside it a view may become a copy. Only what leaves the graph, or has
its strides read, needs the traced order of axes back.
"""

import operator

import torch
from torch import fx

from .lowering import VIEWS, is_call, value

aten = torch.ops.aten
READERS_OF_STRIDES = (
    aten.as_strided.default,
    aten.as_strided_scatter.default,
    aten.view.dtype,
    aten.view_as_complex.default,
)


def free_layouts(graph: fx.Graph) -> None:
    moved: set[fx.Node] = set()
    needed: set[fx.Node] = set()
    for node in graph.nodes:
        sources = moved.intersection(node.all_input_nodes)
        if node.op == "output" or is_call(node, *READERS_OF_STRIDES):
            needed.update(map(_base, sources))
        if sources or node.meta.get("is_stand_in"):
            moved.add(node)

    for node in list(graph.nodes):
        if node in moved and is_call(node, *VIEWS):
            node.target = aten.reshape.default
        if node in needed and isinstance(tensor := value(node), torch.Tensor) and tensor.ndim > 1:
            strides = [
                stride if isinstance(stride, int) else stride.node.hint or 0 for stride in tensor.stride()
            ]
            order, users = sorted(range(tensor.ndim), key=lambda axis: -strides[axis]), list(node.users)
            with graph.inserting_after(node):
                restored = graph.call_function(in_order, (node, order))
            for user in users:
                user.replace_input_with(node, restored)


def _base(node: fx.Node) -> fx.Node:
    """What it is a view of. With the traced strides there, all its views have theirs, and share memory as they should."""
    while not node.meta.get("is_stand_in") and _is_view(node):
        node = node.args[0]
    return node


def _is_view(node: fx.Node) -> bool:
    if is_call(node, operator.getitem):
        return _is_view(node.args[0])
    return is_call(node, *VIEWS) or getattr(node.target, "is_view", False)


def in_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """The same values, dense, with these axes from the slowest to the fastest."""
    permuted = tensor.permute(order)
    if permuted.is_contiguous():
        return tensor
    return permuted.contiguous().permute([order.index(axis) for axis in range(len(order))])
