"""Finding the OpenMP runtime that PyTorch runs on. The extension module calls this once."""

import ctypes
import sys
from types import ModuleType


def parallel_entry(torch_c: ModuleType) -> int | None:
    """The address of `GOMP_parallel` as `torch._C` sees it, or None if it has no OpenMP with GCC's interface."""
    if not torch_c.has_openmp or sys.platform == "win32":
        return None
    # The loader's order: a preloaded runtime comes before the one that PyTorch is linked with.
    for library in [None, torch_c.__file__]:
        if entry := getattr(ctypes.CDLL(library), "GOMP_parallel", None):
            return ctypes.cast(entry, ctypes.c_void_p).value
    return None
