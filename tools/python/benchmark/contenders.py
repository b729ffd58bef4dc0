"""The ways of running a model, each at its best settings."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
import transformers

from .workloads import Forward, Token

THREADS = 2


def eager(model: Any, *_: Any) -> Any:
    return model


def optimized(weights: Any = None) -> Callable[..., Any]:
    def prepare(model: Any, *_: Any) -> Any:
        import zendnnl

        return zendnnl.optimize(model, weights)

    return prepare


def compiled(backend: str) -> Callable[..., Any]:
    def prepare(model: Any, workload: Forward, _: Any) -> Any:
        if backend == "zentorch":
            import zentorch  # noqa: F401  It registers the back end.
        # Weights become constants, which are packed once.
        torch._inductor.config.freezing = backend != "zendnnl"
        if not isinstance(workload, Token):
            return torch.compile(model, backend=backend, dynamic=False)

        # As transformers advises: a cache of a fixed size, and only the step of one token compiled.
        cache, generate = transformers.StaticCache(model.config, workload.shape[1]), model.generate
        whole, step = model.forward, torch.compile(model.forward, backend=backend, dynamic=False)

        @functools.wraps(whole)
        def forward(**inputs: Any) -> Any:
            return (step if inputs["input_ids"].shape[1] == 1 else whole)(**inputs)

        def generate_in_cache(*args: Any, **options: Any) -> Any:
            cache.reset()
            return generate(*args, cache=cache, **options)

        model.forward, model.generate = forward, generate_in_cache
        return model

    return prepare


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, options: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(self, input_ids: torch.Tensor) -> Any:
        # Without a mask, a decoder looks for packed sequences, with an operator that cannot be exported.
        mask = torch.ones_like(input_ids) if self.model.can_generate() else None
        return self.model(input_ids=input_ids, attention_mask=mask, use_cache=False, **self.options)[0]


def onnx_runtime(model: Any, _: Forward, inputs: dict[str, Any]) -> Any:
    """For one forward pass in f32. On x86 it has no matmul of bf16."""
    import onnxruntime

    options = {name: value for name, value in inputs.items() if name != "input_ids"}
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = THREADS
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "model.onnx")
        torch.onnx.export(
            FirstOutput(model, options).eval(),
            (inputs["input_ids"],),
            path,
            input_names=["ids"],
            dynamo=False,
        )
        session = onnxruntime.InferenceSession(path, settings)
    return lambda input_ids, **_: [torch.from_numpy(session.run(None, {"ids": input_ids.numpy()})[0])]


CONTENDERS: dict[str, Callable[..., Any]] = {
    "optimize": optimized(),
    "int8": optimized("int8"),
    "int4": optimized("int4"),
    "compile": compiled("zendnnl"),
    "eager": eager,
    "inductor": compiled("inductor"),
    "zentorch": compiled("zentorch"),
    "onnxruntime": onnx_runtime,
}
