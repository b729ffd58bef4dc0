"""MKL, on plain weights and on weights that it has packed."""

import ctypes
from ctypes import c_float, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from .contender import Call, Problem, repeating
from .work import Array, aligned

MKL = ctypes.CDLL("libmkl_rt.so.2")

# From mkl_cblas.h.
ROW_MAJOR, AS_STORED, TRANSPOSED, PACKED, B_MATRIX, FIXED_OFFSET = 101, 111, 112, 151, 162, 173
ONE, ZERO, NO_OFFSET = c_float(1), c_float(0), c_int(0)


def at(values: Array) -> c_void_p:
    """Its address, which keeps it alive."""
    address: c_void_p = values.ctypes.data_as(c_void_p)
    return address


def bound(routine: Any, output: Array, *arguments: object) -> Call:
    return repeating(lambda: routine(ROW_MAJOR, *arguments), output)


def plain(problem: Problem) -> Call | None:
    if problem.work.kind not in ("f32", "small", "plain", "plain_kn"):
        return None
    (m, k, n), (a, b), c = problem.work.sizes, map(at, problem.operands), at(problem.output)
    by_rows, (rows, cols) = problem.work.kind == "plain_kn", problem.operands[1].shape
    if m == 1:
        order = TRANSPOSED if by_rows else AS_STORED
        return bound(MKL.cblas_sgemv, problem.output, order, rows, cols, ONE, b, cols, a, 1, ZERO, c, 1)
    order = AS_STORED if by_rows else TRANSPOSED
    return bound(MKL.cblas_sgemm, problem.output, AS_STORED, order, m, n, k, ONE, a, k, b, cols, ZERO, c, n)


def packed(problem: Problem) -> Call | None:
    names = {"f32": "sgemm", "small": "sgemm", "bf16": "gemm_bf16bf16f32", "f16": "gemm_f16f16f32"}
    name = (names | {"int8": "gemm_s8u8s32"}).get(problem.work.kind)
    if not name:
        return None
    size, pack, compute = (
        getattr(MKL, f"cblas_{name}_{step}") for step in ("pack_get_size", "pack", "compute")
    )
    size.restype = c_size_t
    (m, k, n), (a, source), c = problem.work.sizes, map(at, problem.operands), at(problem.output)
    b = at(aligned(np.empty(size(B_MATRIX, m, n, k), np.uint8)))
    pack(ROW_MAJOR, B_MATRIX, TRANSPOSED, m, n, k, *([ONE] if name == "sgemm" else []), source, k, b)

    if name == "sgemm":
        return bound(compute, problem.output, AS_STORED, PACKED, m, n, k, a, k, b, k, ZERO, c, n)
    if name == "gemm_s8u8s32":
        operands = (a, k, 0, b, k, 0, ZERO, c, n, ctypes.byref(NO_OFFSET))
        return bound(compute, problem.output, AS_STORED, PACKED, FIXED_OFFSET, m, n, k, ONE, *operands)
    return bound(compute, problem.output, AS_STORED, PACKED, m, n, k, ONE, a, k, b, k, ZERO, c, n)
