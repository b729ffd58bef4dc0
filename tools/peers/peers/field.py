"""Who takes part."""

import os
from dataclasses import replace

import numpy as np

from . import mkl, native, onnx_runtime, pytorch
from .contender import Call, Prepare, Problem, repeating
from .work import ROWS, aligned

# zendnnl's ways.
PACKED, TWO_THREADS, BY_COLUMNS, BY_ROWS = "zendnnl", "two threads", "N×K weights", "K×N weights"
# No peer, but a bound for the operators that read each value and write another.
COPY = "a copy"


def onednn_widening(problem: Problem) -> Call | None:
    prepare = native.contender("libonednn.so", "f32_activations")
    return prepare(problem.with_f32_activations()) if problem.work.kind in ("bf16", "f16") else None


def ggml(variant: str) -> Prepare:
    prepare = native.contender("libggml-peer.so", variant)

    def adapted(problem: Problem) -> Call | None:
        if problem.work.kind == "causal_bf16":
            # It takes queries of f32, and gives f32 with the heads of a token side by side.
            heads, tokens, size = problem.work.sizes
            output = aligned(np.zeros((tokens, heads, size), np.float32))
            call = prepare(replace(problem.with_f32_activations(), output=output))
            return call and (lambda times: call(times).transpose(1, 0, 2))
        return prepare(problem.with_f32_activations() if problem.work.kind in ("bf16", "f16") else problem)

    return adapted


def copy(problem: Problem) -> Call | None:
    call = repeating(lambda: np.copyto(problem.output, problem.operands[0]), problem.output)
    return call if problem.work.kind in ROWS else None


OURS: dict[str, Prepare] = {
    PACKED: native.contender(native.OURS, "1"),
    TWO_THREADS: native.contender(native.OURS, "2"),
}

# What follows a comma tells the ways of one peer apart.
CAPPABLE: dict[str, Prepare] = {
    "oneDNN": native.contender("libonednn.so"),
    "oneDNN, f32 activations": onednn_widening,
    "OpenBLAS": native.contender("libopenblas-peer.so"),
    "libxsmm": native.contender("libxsmm.so"),
    "FBGEMM": pytorch.fbgemm,
    "ggml": ggml("not repacked"),
    "ggml, repacked": ggml("repacked"),
}
UNCAPPABLE: dict[str, Prepare] = {
    "ZenDNN": pytorch.zendnn,
    "ORT": onnx_runtime.onnx_runtime,
    "ORT, second way": onnx_runtime.second_way,
    "MKL": mkl.plain,
    "MKL, packed": mkl.packed,
    "PyTorch": pytorch.pytorch,
}
PEERS = CAPPABLE if os.environ.get("ZENDNNL_MAX_ISA") else CAPPABLE | UNCAPPABLE
