"""Writes cases of GGML blocks that the gguf package dequantises: `ggml_cases.py FOLDER`."""

import itertools
import sys
from pathlib import Path

import numpy as np
from bounds import exactly, product
from gguf import GGML_QUANT_SIZES, quants
from gguf import GGMLQuantizationType as Kind
from safetensors.numpy import save_file

# K is rounded up to whole blocks.
SHAPES = [(1, 32, 1), (1, 4096, 70), (3, 288, 17), (16, 1056, 65), (70, 576, 200)]
# Where a block has its scale, and then its offset or the scale of its minima. Each is f16, but MXFP4's is E8M0.
FIELDS = {
    Kind.Q8_0: [0],
    Kind.Q4_0: [0],
    Kind.Q4_1: [0, 2],
    Kind.Q5_0: [0],
    Kind.Q5_1: [0, 2],
    Kind.Q2_K: [80, 82],
    Kind.Q3_K: [108],
    Kind.Q4_K: [0, 2],
    Kind.Q5_K: [0, 2],
    Kind.Q6_K: [208],
    Kind.IQ4_NL: [0],
    Kind.IQ4_XS: [0],
    Kind.MXFP4: [0],
}
QUANTIZABLE = [Kind.Q8_0, Kind.Q4_0, Kind.Q4_1, Kind.Q5_0, Kind.Q5_1, Kind.MXFP4]
# Magnitudes of f16, and bytes of E8M0. The large and the small are apart, or the first would hide the second.
SCALES = {
    "usual": (np.geomspace(1e-4, 10, 10_000), range(110, 130)),
    "large": ([65504, 65472, 32768], [250, 251, 252]),
    "small": ([0, 2**-24, 3 * 2**-24, 1023 * 2**-24, 2**-14], [0, 1, 2, 3]),
}


def quantized_blocks(rng, kind, n, k):
    # Scales over five decades would show any rounding of them.
    weights = rng.standard_normal((n, k)) * np.repeat(10 ** rng.uniform(-4, 1, (n, k // 32)), 32, 1)
    return quants.quantize(weights.astype(np.float32), kind).reshape(n, k // 32, -1)


def random_blocks(rng, kind, n, k, halves, exponents):
    length, size = GGML_QUANT_SIZES[kind]
    blocks, shape = (rng.integers(0, 256, (n, k // length, size), np.uint8), (n, k // length, 1))
    if kind == Kind.MXFP4:
        blocks[..., :1] = rng.choice(exponents, shape)
        return blocks
    for at in FIELDS[kind]:
        scales = rng.choice(halves, shape) * rng.choice([-1, 1], shape)
        blocks[..., at : at + 2] = scales.astype(np.float16).view(np.uint8)
    return blocks


def dequantize(blocks, kind, without=None):
    blocks = blocks.copy()
    if without is not None:
        blocks[..., without : without + 2] = 0
    return quants.dequantize(blocks.reshape(len(blocks), -1), kind)


def activations(rng, kind, m, k, weights_are_huge):
    """Their tensors and their values: floats, then s8 with scales as in GGML's Q8_0 and Q8_K."""
    a = rng.standard_normal((m, k), np.float32) * (2**-14 if weights_are_huge else 1)
    yield {"a": a}, a
    # A sum of integers meets the weights' scale first, and would overflow however small the activations' is.
    if weights_are_huge:
        return
    for group, scale_type in [(32, np.float16), (256, np.float32)]:
        if group <= GGML_QUANT_SIZES[kind][0]:
            a = rng.integers(-128, 128, (m, k), np.int8)
            scales = (10 ** rng.uniform(-3, -1, (m, k // group))).astype(scale_type)
            yield ({"a": a, "a_scales": scales}, a * np.repeat(scales.astype(np.float64), group, 1))


def cases(rng, kind, blocks, m):
    b = dequantize(blocks, kind)
    yield "ggml_dequantize", exactly(b)
    yield "ggml_unpack", {}
    indices = rng.integers(0, len(b), m + 2, np.int32)
    yield "ggml_embedding", {"indices": indices, **exactly(b[indices])}

    sizes = sum(abs(dequantize(blocks, kind, at)) for at in FIELDS[kind]) if FIELDS[kind][1:] else abs(b)
    for tensors, a in activations(rng, kind, m, b.shape[1], sizes.max() > 1e30):
        yield "ggml_matmul", {**tensors, **product(a, b, sizes)}


def main():
    folder, rng = Path(sys.argv[1]), np.random.default_rng(1)
    for kind, (m, k, n) in itertools.product(FIELDS, SHAPES):
        k += -k % GGML_QUANT_SIZES[kind][0]
        sources = {name: random_blocks(rng, kind, n, k, *scales) for name, scales in SCALES.items()}
        if kind in QUANTIZABLE:
            sources["quantized"] = quantized_blocks(rng, kind, n, k)
        for name, blocks in sources.items():
            for index, (operator, tensors) in enumerate(cases(rng, kind, blocks, m)):
                settings = {"operator": operator, "type": kind.name, "k": str(k), "n": str(n)}
                path = folder / f"{kind.name}-{name}-{m}x{k}x{n}-{index}.safetensors"
                save_file({"blocks": blocks, **tensors}, path, settings)


if __name__ == "__main__":
    main()
