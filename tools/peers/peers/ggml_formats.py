"""Weights in GGML's formats, as ggml's own quantiser makes them."""

import ctypes
import functools
from ctypes import c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The values in a block of each.
BLOCKS = {
    **dict.fromkeys(("q4_1", "q5_0", "q5_1", "iq4_nl", "mxfp4"), 32),
    **dict.fromkeys(("q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"), 256),
}
# Quantising is slow, so a matrix is drawn from this many blocks.
DISTINCT_BLOCKS = 4096


@functools.cache
def distinct_blocks(name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    quantize = ctypes.CDLL("libggml-peer.so").quantize
    quantize.restype = c_size_t
    values = (
        np.random.default_rng(0).standard_normal((DISTINCT_BLOCKS, BLOCKS.get(name, 32)), np.float32) / 64
    )
    room = np.empty(values.nbytes, np.uint8)
    size = quantize(
        name.encode(), c_size_t(values.size), c_void_p(values.ctypes.data), c_void_p(room.ctypes.data)
    )
    return room[:size].reshape(DISTINCT_BLOCKS, -1), values


def random_weights(name: str, n: int, k: int, seed: int = 0) -> tuple[NDArray[Any], NDArray[Any]]:
    """The bytes of N×K weights, and the values that they stand for."""
    blocks, values = distinct_blocks(name)
    drawn = np.random.default_rng((n, k, seed)).integers(0, DISTINCT_BLOCKS, (n, k // values.shape[1]))
    return blocks[drawn], values[drawn].reshape(n, k)
