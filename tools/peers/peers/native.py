"""The contenders behind `native/call.h`, and the probes of the limits."""

import ctypes
import functools
import weakref
from ctypes import c_char_p, c_double, c_size_t, c_void_p
from typing import Any

from .contender import Call, Prepare, Problem
from .work import Arithmetic, Array

OURS = "libzendnnl_peers.so"


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t))


class NativeProblem(ctypes.Structure):
    _fields_ = (
        ("kind", c_char_p),
        ("variant", c_char_p),
        ("sizes", c_size_t * 7),
        ("operands", Buffer * 4),
        ("output", Buffer),
    )


@functools.cache
def function(library: str, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, ctypes.CDLL(library)))


def contender(library: str, variant: str = "") -> Prepare:
    def prepare(problem: Problem) -> Call | None:
        *operands, output = (Buffer(a.ctypes.data, a.nbytes) for a in [*problem.operands, problem.output])
        request = NativeProblem(
            problem.work.kind.encode(), variant.encode(), problem.work.sizes, tuple(operands), output
        )
        handle = function(library, "prepare", c_void_p, c_void_p)(ctypes.byref(request))
        if not handle:
            return None
        repeat = function(library, "repeat", None, c_void_p, c_size_t)

        # The contender may keep pointers to the request's strings, and to the operands.
        def call(times: int, keep: object = (request, problem)) -> Array:
            repeat(handle, times)
            return problem.output

        weakref.finalize(call, function(library, "release", None, c_void_p), handle)
        return call

    return prepare


def isa() -> str:
    return str(function(OURS, "isa", c_char_p)().decode())


def arithmetic_rate(arithmetic: Arithmetic, threads: int) -> float:
    return float(function(OURS, "arithmetic_rate", c_double, c_size_t, c_size_t)(arithmetic, threads))


class Memory:
    def __init__(self, size: int) -> None:
        self.handle = function(OURS, "new_memory", c_void_p, c_size_t)(size)
        weakref.finalize(self, function(OURS, "release_memory", None, c_void_p), self.handle)

    def read_rate(self) -> float:
        return float(function(OURS, "read_rate", c_double, c_void_p, c_size_t)(self.handle, 1))
