"""Attention and KV caches."""

from dataclasses import dataclass
from typing import Literal

from . import _native
from ._arrays import Array, DType, check_axes, empty


@dataclass(frozen=True)
class KVCache:
    """Quantised keys or values. Those of floats need no wrapper.

    Attributes:
        data: int8 or FP8, or with a `format` the bytes of each head of each token.
        scales: For int8 or FP8: what the numbers are multiplied by. They are broadcast to the first three axes.
        format: "q8_0" or "q4_0".
        is_dynamic: `append_kv` computes the scales, of which there is one for each head of each token.
    """

    data: Array
    scales: Array = None
    format: str | None = None
    is_dynamic: bool = False


def _stored(cache: Array | KVCache) -> tuple[Array, str | None, Array]:
    return (cache.data, cache.format, cache.scales) if isinstance(cache, KVCache) else (cache, None, None)


def attention(
    query: Array,
    key: Array | KVCache,
    value: Array | KVCache,
    *,
    mask: Array = None,
    causal: Literal["top_left", "bottom_right"] | None = None,
    window: tuple[int, int] | None = None,
    scale: float | None = None,
    soft_cap: float | None = None,
    sinks: Array = None,
    alibi: Array = None,
    query_starts: Array = None,
    key_lengths: Array = None,
    block_table: Array = None,
    log_sum_exp: Array = None,
    dtype: DType = None,
    out: Array = None,
) -> Array:
    """`softmax(scale * query @ key.T + mask) @ value`, of arrays with the axes [batch, heads, tokens, size].

    Keys and values may have fewer heads, each shared by a run of query heads. A query that sees no key gives zeros.
    The heads of a token lie together in the result, so `swapaxes(1, 2)` of it is dense.

    Args:
        mask: Floats to add, or booleans in which False hides a key. It is broadcast to [batch, heads, queries, keys].
        causal: Hides later keys. "top_left" is PyTorch's `is_causal`; with "bottom_right" the last query sees all.
        window: The keys that a query sees before and after its own position.
        scale: The default is 1/sqrt(size).
        soft_cap: A scaled score s becomes `soft_cap * tanh(s / soft_cap)`.
        sinks: For each head, the score of a further key whose value is zero.
        alibi: For each head, what a score loses for each token between its query and its key.
        query_starts: int32. Makes the batch ragged: sequence i has the queries from entry i to entry i + 1.
        key_lengths: int32. The keys that each sequence has. What lies beyond them is not read.
        block_table: int32. Makes the first axis of the keys and values their pages, with a row for each sequence.
        log_sum_exp: [batch, heads, queries], which receives the logarithm of the softmax's denominator.
    """
    keys, values = _stored(key), _stored(value)
    if out is None:
        axes = "batch, heads, tokens, size"
        query, size = check_axes("query", query, axes), check_axes("value", values[0], axes).shape[3]
        batch, heads, tokens, _ = query.shape
        out = empty(query, (batch, tokens, heads, _native.elements_in(size, values[1])), dtype).swapaxes(1, 2)
    options = mask, causal, window, scale, soft_cap, sinks, alibi, query_starts, key_lengths, block_table
    _native.attention(query, keys, values, out, log_sum_exp, *options)
    return out


def append_kv(
    key: Array, value: Array, key_cache: Array | KVCache, value_cache: Array | KVCache, slots: Array
) -> None:
    """Writes new tokens, of [batch, heads, tokens, size], into caches of [pages, heads, tokens, size].

    `slots` is int32, with an entry for each token of each batch item: its page times the tokens in a page, plus its
    place there. -1 skips a token.
    """
    is_dynamic = [isinstance(cache, KVCache) and cache.is_dynamic for cache in (key_cache, value_cache)]
    _native.append(key, value, slots, _stored(key_cache), _stored(value_cache), is_dynamic)
