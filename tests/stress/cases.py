"""Python as the host of the shared library, through ctypes: `cases.py LIBRARY CASE`. `run` has the rest."""

import _ctypes
import ctypes
import os
import resource
import signal
import struct
import sys
import threading
import warnings
from array import array
from concurrent.futures import ThreadPoolExecutor
from ctypes import Structure, byref, c_bool, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p, sizeof
from pathlib import Path

F32, PLAIN, CONSTANT, INVALID, OUT_OF_MEMORY = 1, 0, 1, 1, 3
SIDE, ROWS = 256, 40


class Tensor(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("data_type", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * 8),
        ("strides", c_int64 * 8),
    ]


class Product(Structure):
    _fields_ = [
        ("size", c_size_t),
        *[(name, Tensor) for name in ("a", "b", "c", "bias")],
        ("packed_b", c_void_p),
        ("b_storage", c_int32),
        ("b_version", c_uint64),
        ("alpha", c_void_p),
        ("beta", c_float),
        ("post_ops", c_void_p),
        ("post_op_count", c_int64),
        ("accuracy", c_int32),
        ("quantize_a_to", c_int32),
        ("is_dynamic", c_bool),
        ("quantizations", c_void_p * 3),
    ]


def load():
    global library
    library = ctypes.CDLL(sys.argv[1])


class Matrix:
    """Each row is `pattern` over and over. It starts `skew` bytes into its allocation."""

    def __init__(self, rows, cols, pattern, skew=0):
        self.memory, self.skew = (
            bytearray(array("f", pattern).tobytes()) * (rows * cols // len(pattern)),
            skew,
        )
        if skew:
            self.memory = bytearray(skew) + self.memory
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory, skew))
        self.tensor = Tensor(start, F32, 2, (rows, cols))
        self.rows, self.cols, self.pattern = rows, cols, pattern

    def values(self):
        return self.memory[self.skew :]


def layer(seed, skew=0):
    return Matrix(SIDE, SIDE, [seed + 1, -seed - 1, 2 * seed + 3, 5], skew)


def multiply(b, rows, storage, value=2.0):
    a, c = Matrix(rows, b.rows, [value], b.skew), Matrix(rows, b.cols, [-7], b.skew)
    product = Product(sizeof(Product), a.tensor, b.tensor, c.tensor, b_storage=storage)
    assert library.zendnnl_matmul(None, byref(product)) == 0
    return c.values()


def use(b, rows=ROWS):
    expected = Matrix(rows, b.cols, [2 * b.rows * weight for weight in b.pattern]).values()
    assert all(multiply(b, rows, storage) == expected for storage in (PLAIN, CONSTANT, CONSTANT))


def in_threads(count, work):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count)))


def status_field(name):
    return int(Path("/proc/self/status").read_text().split(f"\n{name}:")[1].split()[0])


def callers():
    shared = [layer(900 + index) for index in range(6)]

    def share_and_free(number):
        for seed in range(100 * number, 100 * number + 12):
            use(shared[seed % 6], 1 + seed % ROWS)
            use(layer(seed))

    in_threads(8, share_and_free)


def small_stacks():
    threading.stack_size(128 << 10)
    callers()


def forks():
    warnings.simplefilter("ignore", DeprecationWarning)
    is_done = threading.Event()

    def compute(number):
        while not is_done.is_set():
            use(layer(number))

    with ThreadPoolExecutor() as pool:
        others = [pool.submit(compute, number) for number in (1, 2, 3)]
        try:
            for turn in range(8):
                if (child := os.fork()) == 0:
                    signal.alarm(60)
                    try:
                        use(layer(turn))
                        os._exit(0 if status_field("Threads") > 1 else 1)
                    finally:
                        os._exit(1)
                assert os.waitpid(child, 0) == (child, 0)
        finally:
            is_done.set()
    for other in others:
        other.result()


def reload():
    def load_and_unload(seed):
        load()
        use(layer(seed))
        assert library.zendnnl_matmul(None, None) == INVALID
        _ctypes.dlclose(library._handle)

    _ctypes.dlclose(library._handle)
    for _ in range(10):
        in_threads(1, load_and_unload)


def unaligned():
    for skew in range(1, 8):
        use(layer(skew, skew), 1 if skew % 2 else ROWS)


def flush_to_zero():
    libm, mode = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(32)
    mxcsr, flush = 28, 1 << 15
    for flushes in (False, True) * 2:
        libm.fegetenv(mode)
        (bits,) = struct.unpack_from("I", mode, mxcsr)
        struct.pack_into("I", mode, mxcsr, bits & ~flush | flush * flushes)
        libm.fesetenv(mode)
        sums = array("I", multiply(Matrix(SIDE, SIDE, [1e-21]), ROWS, PLAIN, 1e-21))
        assert {bits == 0 for bits in sums} == {flushes}
        libm.fegetenv(mode)
        assert struct.unpack_from("I", mode, mxcsr)[0] & flush == flush * flushes
    assert status_field("Threads") > 1


def one_cpu():
    use(layer(0))
    assert (library.zendnnl_context_threads(None), status_field("Threads")) == (1, 1)


def no_threads():
    use(layer(0))
    assert library.zendnnl_context_threads(None) > 1 and status_field("Threads") == 1


def memory_limit():
    large, handle = Matrix(1024, 8192, [1, 2, 3, 4]), c_void_p()
    resource.setrlimit(resource.RLIMIT_AS, ((status_field("VmSize") << 10) + (16 << 20),) * 2)
    assert library.zendnnl_weights_create(None, byref(large.tensor), None, byref(handle)) == OUT_OF_MEMORY
    use(large, 2)


def signals():
    use(layer(0))
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    os.kill(os.getpid(), signal.SIGTERM)
    assert signal.sigwait({signal.SIGTERM}) == signal.SIGTERM and status_field("Threads") > 1


def default_threads():
    """Up to 255, without making this process's shared context."""
    if (child := os.fork()) == 0:
        os._exit(min(library.zendnnl_context_threads(None), 255))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def bound_by_openmp():
    expected = default_threads()
    ctypes.CDLL("libgomp.so.1")
    assert len(os.sched_getaffinity(0)) == 1 and default_threads() == expected


def pytorch():
    import torch

    torch.set_num_threads(2)
    assert "OpenMP" in torch.__config__.parallel_info()

    def take_turns(seed):
        for _ in range(10):
            b = layer(seed)
            theirs = torch.full((ROWS, SIDE), 2.0) @ torch.frombuffer(b.memory, dtype=torch.float32).view(
                SIDE, SIDE
            )
            ours = torch.frombuffer(multiply(b, ROWS, CONSTANT), dtype=torch.float32)
            assert torch.equal(theirs.flatten(), ours)

    take_turns(0)
    in_threads(3, take_turns)


if __name__ == "__main__":
    load()
    globals()[sys.argv[2]]()
