"""The work of an inference server: prompts in bf16, decoding from a KV cache, and a layer of experts."""

import numpy as np
import torch
from torch.nn import functional

from . import ggml_formats
from .work import ROUNDED_ACTIVATIONS, Arithmetic, Array, Sizes, Work, exact, integers, noise, to_bf16

PROMPT, EXPERTS = "causal_bf16", "experts"
CACHES = ("cache_bf16", "paged_bf16", "paged_q8_0", "paged_s8")
# Peers round the queries, the weights of the softmax, or the activations twice.
TOLERANCE = 2 * ROUNDED_ACTIVATIONS


def prompt(kind: str, sizes: Sizes) -> Work:
    heads, tokens, size = sizes
    operands = [to_bf16(3 * noise(1, 1, *sizes)[0]), *to_bf16(noise(2, 1, *sizes))]
    query, key, value = map(exact, operands)
    expected = functional.scaled_dot_product_attention(query, key, value, is_causal=True).numpy()
    operations = 2 * heads * tokens**2 * size
    return Work(
        kind, sizes, operands, expected, TOLERANCE, operations, Arithmetic.BF16, (1, 2), output_type=np.uint16
    )


def decoding(kind: str, sizes: Sizes) -> Work:
    """Without a mask the order of the keys does not matter, so a paged contender may take its pages in any order."""
    heads, key_heads, keys, size = sizes
    if heads % key_heads or keys % 16 or size % 32:
        raise ValueError(f"{kind} needs key heads that divide the heads, keys in 16s and a size in 32s")
    query, shape = to_bf16(3 * noise(1, heads, 1, size)), (2, 1, key_heads, keys, size)
    if kind.endswith("bf16"):
        stored = list(cache := to_bf16(noise(*shape)))
    elif kind == "paged_s8":
        codes, scales = integers(-127, 128, *shape).astype(np.int8), (2 + noise(*shape[:-1], 1)) / 256
        stored, cache = [*codes, scales], codes * scales
    else:
        blocks, values = ggml_formats.random_weights("q8_0", 2 * key_heads * keys, size)
        stored, cache = list(blocks.reshape(2, -1)), values.reshape(shape)
    rows = exact(query).reshape(1, key_heads, -1, size)
    expected = functional.scaled_dot_product_attention(rows, exact(cache[0]), exact(cache[1])).numpy()
    weights = tuple(range(1, 1 + len(stored)))
    operands = [exact(query).float().numpy(), *stored]
    return Work(
        kind, sizes, operands, expected, TOLERANCE, 4 * heads * keys * size, weights=weights, is_streamed=True
    )


def experts(kind: str, sizes: Sizes) -> Work:
    """Only as many experts are stored as the tokens can choose, so that the limit counts those that are read."""
    tokens, hidden, width, count, top_k = sizes
    if hidden % 256 or width % 256 or top_k > count:
        raise ValueError(f"{kind} needs widths that are multiples of 256, and a top k of at most the experts")
    count, chance, states = min(count, tokens * top_k), np.random.default_rng(sizes), noise(tokens, hidden)
    ids = chance.random((tokens, count)).argsort(axis=1)[:, :top_k].astype(np.int32)
    shares = chance.dirichlet(np.ones(top_k), tokens).astype(np.float32)

    stacks: list[list[Array]] = [[], []]
    expected = torch.zeros(tokens, hidden, dtype=torch.float64)
    for expert in range(count):
        up, down = (
            ggml_formats.random_weights("q4_k", *shape, expert)
            for shape in ((2 * width, hidden), (hidden, width))
        )
        stacks[0].append(up[0])
        stacks[1].append(down[0])
        rows, slots = np.nonzero(ids == expert)
        gates, values = (exact(states[rows]) @ exact(up[1]).T).chunk(2, dim=1)
        expected[rows] += (
            exact(shares[rows, slots, None]) * (functional.silu(gates) * values) @ exact(down[1]).T
        )
    operands = [states, *map(np.stack, stacks), np.stack([ids, shares.view(np.int32)])]
    operations = 6 * tokens * top_k * hidden * width
    return Work(kind, sizes, operands, expected.numpy(), TOLERANCE, operations, Arithmetic.INT4, (1, 2), True)


MAKERS = {PROMPT: (prompt, 3), **dict.fromkeys(CACHES, (decoding, 4)), EXPERTS: (experts, 5)}
