"""The back end "zendnnl" of `torch.compile`, which the package registers by an entry point."""

from collections.abc import Callable
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import FakeTensor

from .fusion import fuse
from .gradients import without_gradient
from .layouts import free_layouts
from .lowering import lower


def backend(
    module: fx.GraphModule, example_inputs: list[Any], **_inductor_options: Any
) -> Callable[..., Any]:
    """Traces the graph down to ATen's operators, as for inference, and replaces those that zendnnl has."""
    traced = [getattr(node, "meta", {}).get("example_value") for node in module.graph.output_node().args[0]]
    want_gradients = [getattr(result, "requires_grad", False) for result in traced]
    with torch.no_grad():
        compiled = aot_autograd(fw_compiler=_compile)(module, example_inputs)

    def run(*inputs: Any) -> Any:
        if not (torch.is_grad_enabled() and any(want_gradients)):
            with torch.no_grad():
                return compiled(*inputs)
        # A custom function's results may not be changed in place if they are views.
        results = without_gradient(lambda: tuple(map(_detached, compiled(*inputs))), inputs)
        return [result if wants else _detached(result) for result, wants in zip(results, want_gradients)]

    return run


def _compile(module: fx.GraphModule, _: list[FakeTensor]) -> Any:
    lower(module.graph)
    fuse(module.graph)
    free_layouts(module.graph)
    module.graph.eliminate_dead_code()
    return make_boxed_func(fx.GraphModule(module, module.graph).forward)


def _detached(result: Any) -> Any:
    return result.detach() if isinstance(result, torch.Tensor) else result
