"""Weights in GGML's formats, as ggml's own quantiser makes them."""

import ctypes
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


def random_weights(name: str, n: int, k: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The bytes of N×K weights, and the values that they stand for."""
    chance, quantize = np.random.default_rng((n, k)), ctypes.CDLL("libggml-peer.so").quantize
    quantize.restype = c_size_t
    values = chance.standard_normal((DISTINCT_BLOCKS, BLOCKS[name]), np.float32) / 64
    room = np.empty(values.nbytes, np.uint8)
    size = quantize(
        name.encode(), c_size_t(values.size), c_void_p(values.ctypes.data), c_void_p(room.ctypes.data)
    )
    drawn = chance.integers(0, DISTINCT_BLOCKS, (n, k // BLOCKS[name]))
    return room[:size].reshape(DISTINCT_BLOCKS, -1)[drawn], values[drawn].reshape(n, k)
