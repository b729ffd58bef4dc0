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
from .lowering import free_layouts, lower


def backend(module: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    """Traces the graph down to ATen's operators, as for inference, and replaces those that zendnnl has."""
    with torch.no_grad():
        compiled = aot_autograd(fw_compiler=_compile)(module, example_inputs)

    def run(*inputs: Any) -> Any:
        if not torch.is_grad_enabled():
            return compiled(*inputs)
        return _with_gradients_on(compiled, inputs)

    return run


def _compile(module: fx.GraphModule, _: list[FakeTensor]) -> Any:
    lower(module.graph)
    fuse(module.graph)
    free_layouts(module.graph)
    module.graph.eliminate_dead_code()
    return make_boxed_func(fx.GraphModule(module, module.graph).forward)


def _with_gradients_on(compiled: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    # A custom function's results may not be changed in place if they are views.
    def compute() -> tuple[Any, ...]:
        return tuple(one.detach() if isinstance(one, torch.Tensor) else one for one in compiled(*inputs))

    return without_gradient(compute, inputs)
