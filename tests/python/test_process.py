"""The package inside a program: imports, threads, forks and the GIL."""

import os
import sys
import threading

import numpy as np
import pytest
from support import run_python

import zendnnl

needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one CPU")
PRELUDE = """
import os, numpy, zendnnl
a = numpy.ones((512, 512), numpy.float32)
def multiply(): assert (zendnnl.matmul(a, a) == 512).all()
def threads(): return set(os.listdir("/proc/self/task"))
"""


def test_it_is_the_installed_wheel_and_does_not_import_torch():
    assert "python-site" in zendnnl.__file__ or "site-packages" in zendnnl.__file__
    code = "import sys; from zendnnl import *; multiply(); print('torch' in sys.modules, 'libtorch' in open('/proc/self/maps').read())"
    assert run_python(PRELUDE + code) == "False False"


def test_without_torch_it_has_a_pool_of_its_own():
    code = "before = threads(); print(zendnnl.get_num_threads()); zendnnl.set_num_threads(3); multiply(); print(len(threads() - before))"
    assert run_python(PRELUDE + code, OMP_NUM_THREADS=1).split() == ["1", "2"]


def test_with_torch_it_starts_no_thread_and_follows_its_setting():
    code = """
import torch
torch.set_num_threads(1)
before = threads()
multiply()
print(zendnnl.get_num_threads(), len(threads() - before))
torch.set_num_threads(3)
before = threads()
multiply()
ours = threads()
torch.ones(1 << 20).exp()
print(zendnnl.get_num_threads(), len(ours - before), threads() == ours)
zendnnl.set_num_threads(2)
multiply()
print(zendnnl.get_num_threads(), threads() == ours)
"""
    assert run_python(PRELUDE + code).splitlines() == ["1 0", "3 2 True", "2 True"]


@pytest.mark.parametrize("imports_first", [True, False])
def test_a_forked_worker_computes_after_its_parent_has_used_openmp(imports_first):
    code = f"""
        import os, signal, torch
        if {imports_first}:
            import zendnnl
            zendnnl.matmul(torch.ones(512, 512), torch.ones(512, 512))
        torch.set_num_threads(2)
        a = torch.ones(512, 512).exp().sign()
        if os.fork() == 0:
            signal.alarm(60)
            import zendnnl
            os._exit(int(not (zendnnl.matmul(a, a).numpy() == 512).all() or zendnnl.get_num_threads() < 2))
        print(os.wait()[1])
    """
    assert run_python(code, OMP_NUM_THREADS=2, PYTHONWARNINGS="ignore") == "0"


@needs_two_cpus
def test_bound_threads_are_on_different_cpus_also_after_a_fork():
    code = """
import torch
def spread(): multiply(); return len(set().union(*(os.sched_getaffinity(int(thread)) for thread in threads())))
print(zendnnl.get_num_threads(), spread() > 1, flush=True)
if os.fork() == 0:
    print(zendnnl.get_num_threads(), spread() > 1, flush=True)
    os._exit(0)
os.wait()
"""
    environment = {
        "OMP_PROC_BIND": "true",
        "OMP_NUM_THREADS": 2,
        "OPENBLAS_NUM_THREADS": 1,
        "PYTHONWARNINGS": "ignore",
    }
    assert run_python(PRELUDE + code, **environment).splitlines() == ["2 True"] * 2


def test_python_runs_while_an_operator_does():
    a, out, seen = np.ones((2048, 2048), np.float32), np.zeros((2048, 2048), np.float32), set()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        worker = threading.Thread(target=lambda: [zendnnl.matmul(a, a, beta=1, out=out) for _ in range(3)])
        worker.start()
        while worker.is_alive():
            # One read, under the GIL. The corners differ only in the middle of a call.
            first, last = out.flat[[0, -1]]
            seen.add(first != last)
    finally:
        sys.setswitchinterval(interval)
    assert True in seen
