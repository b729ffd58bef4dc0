"""Fast, exact CPU kernels for neural-network inference.

    model = zendnnl.optimize(model)                  # a PyTorch or Hugging Face model
    model = torch.compile(model, backend="zendnnl")
    c = zendnnl.matmul(a, b)                         # NumPy arrays or tensors

An operator takes any array that has DLPack or the buffer protocol, with any strides, and releases the GIL. Its result
is a tensor if its first argument is one, and otherwise a NumPy array. Importing this package does not import PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._attention import KVCache, append_kv, attention
from ._embedding import embedding, embedding_bag
from ._experts import Router, Routes, experts, gated_mlp
from ._image import avg_pool2d, conv2d, max_pool2d
from ._matmul import linear, linears, matmul
from ._native import VERSION, get_num_threads, isa, set_num_threads
from ._plan import plan
from ._quantize import dequantize, dynamic_quantize, quantize
from ._rows import Comparison, batch_norm, compare, copy, elementwise, layer_norm, rms_norm, rotary, softmax
from ._weights import PackedWeights

if TYPE_CHECKING:
    from ._torch.checkpoints import from_pretrained as from_pretrained
    from ._torch.optimize import optimize as optimize
    from ._torch.report import Report as Report
    from ._torch.report import report as report

__version__ = VERSION

# Without the names that need PyTorch, which `from zendnnl import *` would otherwise import.
__all__ = [
    "Comparison",
    "KVCache",
    "PackedWeights",
    "Router",
    "Routes",
    "append_kv",
    "attention",
    "avg_pool2d",
    "batch_norm",
    "compare",
    "conv2d",
    "copy",
    "dequantize",
    "dynamic_quantize",
    "elementwise",
    "embedding",
    "embedding_bag",
    "experts",
    "gated_mlp",
    "get_num_threads",
    "isa",
    "layer_norm",
    "linear",
    "linears",
    "matmul",
    "max_pool2d",
    "plan",
    "quantize",
    "rms_norm",
    "rotary",
    "set_num_threads",
    "softmax",
]

_NEEDING_TORCH = {
    "from_pretrained": "checkpoints",
    "optimize": "optimize",
    "Report": "report",
    "report": "report",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _NEEDING_TORCH:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"._torch.{_NEEDING_TORCH[name]}", __name__), name)
