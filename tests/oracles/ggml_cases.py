"""Writes cases of GGML blocks that the gguf package makes and dequantises: `ggml_cases.py FOLDER`."""

import itertools
import sys
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, quants
from safetensors.numpy import save_file

BLOCK = 32
SHAPES = [(1, 32, 1), (1, 4096, 300), (3, 96, 17), (16, 1056, 65), (70, 576, 200)]
KINDS = [GGMLQuantizationType.Q8_0, GGMLQuantizationType.Q4_0, GGMLQuantizationType.Q4_1]


def product(a, b):
    """a by the transpose of b, with the contract's bound for random data and the output's own rounding."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    exact = a @ b.T
    bound = 2**-23 * (2 + np.sqrt(a.shape[1])) * (abs(a) @ abs(b).T) + 2**-24 * abs(exact)
    return {"expected": exact.astype(np.float32), "tolerance": bound.astype(np.float32)}


def cases(rng, kind, m, k, n):
    # Scales over five decades would show any rounding of them.
    weights = rng.standard_normal((n, k)) * np.repeat(10 ** rng.uniform(-4, 1, (n, k // BLOCK)), BLOCK, 1)
    blocks = quants.quantize(weights.astype(np.float32), kind)
    b = quants.dequantize(blocks, kind)
    yield "ggml_dequantize", {"blocks": blocks, "expected": b, "tolerance": np.zeros_like(b)}

    a = rng.standard_normal((m, k)).astype(np.float32)
    yield "ggml_matmul", {"blocks": blocks, "a": a, **product(a, b)}

    # GGML itself multiplies by activations in Q8_0.
    a_blocks = quants.quantize(a, GGMLQuantizationType.Q8_0)
    parts = a_blocks.reshape(m, k // BLOCK, 2 + BLOCK)
    integers = {
        "a": parts[..., 2:].copy().view(np.int8).reshape(m, k),
        "a_scales": parts[..., :2].copy().view(np.float16).reshape(m, k // BLOCK),
    }
    a = quants.dequantize(a_blocks, GGMLQuantizationType.Q8_0)
    yield "ggml_matmul", {"blocks": blocks, **integers, **product(a, b)}


def main():
    folder, rng = Path(sys.argv[1]), np.random.default_rng(1)
    for kind, (m, k, n) in itertools.product(KINDS, SHAPES):
        for index, (operator, tensors) in enumerate(cases(rng, kind, m, k, n)):
            settings = {"operator": operator, "type": kind.name, "k": str(k), "n": str(n)}
            save_file(tensors, folder / f"{kind.name}-{m}x{k}x{n}-{index}.safetensors", settings)


if __name__ == "__main__":
    main()
