"""What a case expects of its output, and how closely."""

import numpy as np


def exactly(expected):
    return {"expected": expected, "tolerance": np.zeros_like(expected)}


def product(a, b, sizes):
    """a by the transpose of b, with the contract's bound for random data and the output's own rounding.

    `sizes` has the magnitudes of b, as they would be if no offset cancelled a part of them.
    """
    a, b, k = a.astype(np.float64), b.astype(np.float64), a.shape[1]
    exact = a @ b.T
    underflow = k * 2**-149
    bound = 2**-23 * (2 + np.sqrt(k)) * (abs(a) @ sizes.T) + 2**-24 * abs(exact) + underflow
    return {"expected": exact.astype(np.float32), "tolerance": bound.astype(np.float32)}
