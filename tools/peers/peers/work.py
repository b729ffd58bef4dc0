"""The kinds of work: their operands, the right answer, and what they cost at the least.

    Kind                         Sizes                                  Operands
    f32, small, bf16, f16, int8  M, K, N                                A, and B as N×K
    f32_gelu                     M, K, N                                those, and a bias
    plain, plain_kn              M, K, N                                f32 that nobody packs: N×K, or K×N
    batch                        count, M, K, N                         the same, with a K×N B for each A
    q8_0, w4a8                   M, K, N                                A in f32, and B in GGML's blocks
    q2_k to q6_k, iq4_xs, mxfp4  M, K, N                                the same; also q4_1, q5_0, q5_1 and iq4_nl
    gptq                         M, K, N                                A, u4 B, scales and zero points by 128
    bag_f32, bag_8bit, bag_4bit  rows, width, bags, indices in each     table, indices, offsets
    attention, causal, decode    heads, keys, head size                 queries, keys, values
    causal_bf16                  the same                               the same in bf16, and so is the output
    cache_bf16, paged_bf16       heads, key heads, keys, head size      one query in f32, keys, values
    paged_q8_0, paged_s8         the same                               the same, and for s8 the scales of both
    experts                      tokens, hidden, width, experts, top k  states, Q4_K stacks, ids and weights
    softmax, gelu, *_norm        rows, width                            input, scale, shift
    conv                         height, width, inputs, outputs,        NHWC image, HWIO filter, bias. An odd window
                                 window, stride, groups                 is padded. One row has a window of one row
    conv_int8                    the same                               u8 around 128 in and out, s8, bias, scales

Answers are computed in f64. numpy has no bf16, so those are held as uint16.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from . import ggml_formats

Array: TypeAlias = NDArray[Any]
Sizes = tuple[int, ...]

GROUP, GPTQ_GROUP = 32, 128
EPSILON = 1e-5
# The tolerance where each contender rounds the activations to 8 bits in its own way.
ROUNDED_ACTIVATIONS = 1e-2
# With no more rows than this, the weights are to come from memory.
STREAMING_ROWS = 32
# Unless they are fewer than this, as a router's are.
FEWEST_STREAMED = 1 << 16
ZERO_POINT = 128


class Arithmetic(IntEnum):
    F32 = 0
    BF16 = 1
    INT8 = 2
    INT4 = 3


@dataclass(frozen=True)
class Work:
    kind: str
    sizes: Sizes
    operands: list[Array]
    expected: Array
    # The largest error, as a share of the largest expected value.
    tolerance: float = 2e-5
    operations: float = 0
    arithmetic: Arithmetic = Arithmetic.F32
    # The operands that the limit counts as read.
    weights: tuple[int, ...] = ()
    is_streamed: bool = False
    # Other forms of the operands, for the peers that want them.
    extras: dict[str, Array] = field(default_factory=dict)
    output_type: type = np.float32

    @property
    def weight_bytes(self) -> int:
        return sum(self.operands[index].nbytes for index in self.weights)

    def accepts(self, output: Array) -> bool:
        rounding = {"uint16": 2**-7, "float32": 2**-22}.get(output.dtype.name, 0)
        error = np.abs(widened(output).reshape(self.expected.shape) - self.expected).max()
        return bool(error <= max(self.tolerance, rounding) * np.abs(self.expected).max())


def aligned(values: Array) -> Array:
    """A copy that starts at a cache line."""
    room = np.empty(values.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def widened(values: Array) -> Array:
    return (values.astype(np.uint32) << 16).view(np.float32) if values.dtype == np.uint16 else values


def to_bf16(values: Array) -> Array:
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def exact(values: Array) -> torch.Tensor:
    return torch.from_numpy(widened(values).astype(np.float64))


def noise(*shape: int) -> Array:
    return np.random.default_rng(shape).random(shape, np.float32) * 2 - 1


def integers(low: int, high: int, *shape: int) -> Array:
    return np.random.default_rng(shape).integers(low, high, shape, np.int16)


def product(kind: str, sizes: Sizes) -> Work:
    m, k, n = sizes
    a, b = noise(m, k), noise(1, n, k)[0] / np.float32(math.sqrt(k))
    arithmetic, tolerance, extras, stored = Arithmetic.F32, 2e-5, {}, None
    if kind == "bf16":
        a, b = to_bf16(a), to_bf16(b)
        arithmetic = Arithmetic.BF16
    elif kind == "f16":
        a, b = a.astype(np.float16), b.astype(np.float16)
    elif kind == "int8":
        a, b = integers(0, 256, m, k).astype(np.uint8), integers(-128, 128, n, k).astype(np.int8)
        arithmetic, tolerance = Arithmetic.INT8, 0
    elif kind in ("q8_0", "w4a8"):
        if k % GROUP:
            raise ValueError(f"the K of {kind} must be a multiple of {GROUP}, and is {k}")
        is_narrow = kind == "w4a8"
        codes = integers(*((-8, 8) if is_narrow else (-127, 128)), n, k // GROUP, GROUP).astype(np.int8)
        scales = (noise(n, k // GROUP, 1) / 256 + 1 / 128).astype(np.float16)
        payload = ((codes[..., :16] + 8) | (codes[..., 16:] + 8) << 4) if is_narrow else codes
        stored = np.concatenate([scales.view(np.uint8), payload.view(np.uint8)], axis=2)
        b, extras = (codes * scales.astype(np.float32)).reshape(n, k), {"codes": codes, "scales": scales}
        arithmetic, tolerance = Arithmetic.INT4 if is_narrow else Arithmetic.INT8, ROUNDED_ACTIVATIONS

    operands, expected = [a, b if stored is None else stored], exact(a) @ exact(b).T
    if kind == "plain_kn":
        operands[1] = b.T
    if kind == "f32_gelu":
        operands.append(noise(n))
        expected = functional.gelu(expected + exact(operands[2]))
    is_streamed = m <= STREAMING_ROWS and k * n >= FEWEST_STREAMED and kind != "small"
    return Work(
        kind,
        sizes,
        operands,
        expected.numpy(),
        tolerance,
        2 * m * k * n,
        arithmetic,
        (1,),
        is_streamed,
        extras,
        np.int32 if kind == "int8" else np.float32,
    )


def batch(kind: str, sizes: Sizes) -> Work:
    count, m, k, n = sizes
    a, b = noise(count, m, k), noise(1, count, k, n)[0]
    return Work(
        kind, sizes, [a, b], (exact(a) @ exact(b)).numpy(), operations=2 * math.prod(sizes), weights=(1,)
    )


def quantised_product(kind: str, sizes: Sizes) -> Work:
    m, k, n = sizes
    group = ggml_formats.BLOCKS.get(kind, GPTQ_GROUP)
    if k % group:
        raise ValueError(f"the K of {kind} must be a multiple of {group}, and is {k}")
    if kind == "gptq":
        codes = integers(0, 16, n, k // group, group).astype(np.uint8)
        zero_points = integers(5, 12, n, k // group, 1).astype(np.uint8)
        scales = (noise(n, k // group, 1) / 256 + 1 / 128).astype(np.float16)
        b = ((codes.astype(np.float32) - zero_points) * scales).reshape(n, k)
        stored = [codes[..., ::2] | codes[..., 1::2] << 4, scales, zero_points]
    else:
        blocks, b = ggml_formats.random_weights(kind, n, k)
        stored = [blocks]
    a = noise(m, k)
    return Work(
        kind,
        sizes,
        [a, *stored],
        (exact(a) @ exact(b).T).numpy(),
        ROUNDED_ACTIVATIONS,
        2 * m * k * n,
        Arithmetic.INT8 if kind.startswith("iq") else Arithmetic.INT4,
        tuple(range(1, 1 + len(stored))),
        m <= STREAMING_ROWS,
    )


def bags(kind: str, sizes: Sizes) -> Work:
    rows, width, count, length = sizes
    table = torch.from_numpy(noise(rows, width))
    indices = np.random.default_rng(sizes).integers(0, rows, count * length)
    chosen = table[indices]
    if kind != "bag_f32":
        name = "embedding_bag_byte" if kind == "bag_8bit" else "embedding_bag_4bit"
        table = getattr(torch.ops.quantized, f"{name}_prepack")(table)
        chosen = getattr(torch.ops.quantized, f"{name}_unpack")(table[indices])
    expected = chosen.double().reshape(count, length, width).sum(1).numpy()
    return Work(kind, sizes, [table.numpy(), indices, np.arange(count) * length], expected)


def attention(kind: str, sizes: Sizes) -> Work:
    heads, keys, size = sizes
    queries = 1 if kind == "decode" else keys
    operands = [3 * noise(1, 1, heads, queries, size)[0], *noise(2, 1, heads, keys, size)]
    query, key, value = map(exact, operands)
    expected = functional.scaled_dot_product_attention(query, key, value, is_causal=kind == "causal").numpy()
    operations = heads * queries * keys * size * (2 if kind == "causal" else 4)
    return Work(
        kind, sizes, operands, expected, operations=operations, weights=(1, 2), is_streamed=queries == 1
    )


def rows(kind: str, sizes: Sizes) -> Work:
    operands = [4 * noise(*sizes), *noise(2, sizes[1])]
    x, scale, shift = map(exact, operands)
    expected = {
        "softmax": lambda: x.softmax(1),
        "gelu": lambda: functional.gelu(x),
        "layer_norm": lambda: functional.layer_norm(x, sizes[1:], scale, shift, EPSILON),
        "rms_norm": lambda: functional.rms_norm(x, list(sizes[1:]), scale, EPSILON),
    }[kind]()
    return Work(kind, sizes, operands, expected.numpy())


def same_padding(window: Sizes) -> list[int]:
    """The padding on each side of each axis. An odd window keeps the image's size, and an even one has none."""
    return [taps % 2 * (taps // 2) for taps in window]


def convolution(kind: str, sizes: Sizes) -> Work:
    height, width, inputs, outputs, side, stride, groups = sizes
    if inputs % groups or outputs % groups:
        raise ValueError(f"the channels of {kind} must be multiples of its {groups} groups")
    window = (1 if height == 1 else side, side)
    shapes, depth = (
        [(1, height, width, inputs), (*window, inputs // groups, outputs)],
        math.prod(window) * inputs // groups,
    )
    padding = same_padding(window)

    def correlate(image: torch.Tensor, weights: torch.Tensor) -> Array:
        result = functional.conv2d(
            image.permute(0, 3, 1, 2), weights.permute(3, 2, 0, 1), None, stride, padding, 1, groups
        )
        return np.ascontiguousarray(result.permute(0, 2, 3, 1))

    if kind == "conv":
        operands = [*(noise(*shape) for shape in shapes), noise(outputs)]
        expected = correlate(exact(operands[0]), exact(operands[1])) + operands[2]
        return Work(kind, sizes, operands, expected, operations=2 * expected.size * depth, weights=(1,))
    image, weights = (
        integers(0, 256, *shapes[0]).astype(np.uint8),
        integers(-128, 128, *shapes[1]).astype(np.int8),
    )
    scales = (noise(1, outputs)[0] + 3) / np.float32(512 * math.sqrt(depth))
    # Some peers take only a bias that is a whole number of each scale.
    bias = integers(-999, 1000, outputs).astype(np.float32) * scales
    expected = (correlate(exact(image) - ZERO_POINT, exact(weights)) * scales + bias + ZERO_POINT).clip(
        0, 255
    )
    # It may be rounded, and no more.
    tolerance = 0.501 / expected.max()
    operations = 2 * expected.size * depth
    return Work(
        kind,
        sizes,
        [image, weights, bias, scales],
        expected,
        tolerance,
        operations,
        Arithmetic.INT8,
        (1,),
        output_type=np.uint8,
    )


PRODUCTS = ("f32", "plain", "plain_kn", "f32_gelu", "small", "bf16", "f16", "int8", "q8_0", "w4a8")
QUANTISED = (*ggml_formats.BLOCKS, "gptq")
BAGS = ("bag_f32", "bag_8bit", "bag_4bit")
ATTENTIONS = ("attention", "causal", "decode")
ROWS = ("softmax", "layer_norm", "rms_norm", "gelu")

# For each kind: what makes it, and how many sizes it has.
MAKERS: dict[str, tuple[Callable[[str, Sizes], Work], int]] = {
    **dict.fromkeys(PRODUCTS, (product, 3)),
    **dict.fromkeys(QUANTISED, (quantised_product, 3)),
    **dict.fromkeys(BAGS, (bags, 4)),
    **dict.fromkeys(ATTENTIONS, (attention, 3)),
    **dict.fromkeys(ROWS, (rows, 2)),
    "batch": (batch, 4),
    **dict.fromkeys(("conv", "conv_int8"), (convolution, 7)),
}
