"""Times models in zendnnl and in its peers, on two threads. Each contender has a process of its own, and they take turns."""

import argparse
import multiprocessing
import statistics
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import torch
import transformers

from .contenders import CONTENDERS, THREADS
from .workloads import MAIN, WORKLOADS, Token

DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
# How far a timed result may be from eager PyTorch's in f32, as a share of its norm. The tests have the tight bounds.
TOLERANCES = {"f32": 1e-3, "bf16": 0.1, "int8": 0.15, "int4": 0.5}
# Idle workers of OpenMP and of ONNX Runtime spin for a while, on the cores that the next contender needs.
REST_SECONDS = 0.05


def serve(pipe: Connection, name: str, dtype: str, contender: str) -> None:
    """Runs the workload whenever it is asked, and answers with the time and the result."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(THREADS)
    workload, inputs = WORKLOADS[name], WORKLOADS[name].inputs()
    for key, value in inputs.items():
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            inputs[key] = value.to(DTYPES[dtype])
    with torch.no_grad():
        model = CONTENDERS[contender](workload.load(DTYPES[dtype]), workload, inputs)
        while True:
            seconds, result = workload.run(model, inputs)
            pipe.send((seconds, result.float().numpy()))
            pipe.recv()


class Contender:
    def __init__(self, name: str, dtype: str, contender: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, name, dtype, contender), daemon=True)
        self.process.start()
        theirs.close()
        self.first_result = self.pipe.recv()[1]

    def run(self) -> Any:
        self.pipe.send(None)
        return self.pipe.recv()


def applies(name: str, dtype: str, contender: str) -> bool:
    if contender == "onnxruntime":
        return name in MAIN and dtype == "f32" and not isinstance(WORKLOADS[name], Token)
    if contender in ("int8", "int4"):
        return name in MAIN and dtype == "bf16"
    return name in MAIN or contender in ("optimize", "compile", "eager")


def measure(name: str, dtype: str, names: list[str], rounds: int) -> dict[str, list[float]]:
    reference = Contender(name, "f32", "eager")
    expected = torch.from_numpy(reference.first_result)
    reference.process.kill()
    contenders = {one: Contender(name, dtype, one) for one in names if applies(name, dtype, one)}
    times: dict[str, list[float]] = {one: [] for one in contenders}
    for _ in range(rounds):
        for one, contender in contenders.items():
            time.sleep(REST_SECONDS)
            # The first run of a turn wakes the threads, and fills the caches.
            for _ in range(1 if isinstance(WORKLOADS[name], Token) else 2):
                seconds, result = contender.run()
            error = float((torch.from_numpy(result) - expected).norm() / expected.norm())
            if not error <= TOLERANCES.get(one, TOLERANCES[dtype]):
                sys.exit(f"{one} is wrong on {name} in {dtype}: its result differs by {error:.2g}")
            times[one].append(seconds)
    for contender in contenders.values():
        contender.process.kill()
    return times


def cell(times: dict[str, list[float]], contender: str) -> str:
    """Its median time, and the median of its ratios to `optimize` in the same round."""
    if contender not in times:
        return ""
    milliseconds = f"{1e3 * statistics.median(times[contender]):.1f}"
    if contender == "optimize" or "optimize" not in times:
        return milliseconds
    ratio = statistics.median(theirs / ours for theirs, ours in zip(times[contender], times["optimize"]))
    return f"{milliseconds} ({ratio:.2f}x)"


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/python/run bench", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument(
        "--contenders", nargs="+", choices=CONTENDERS, default=[one for one in CONTENDERS if one != "int4"]
    )
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    print("Milliseconds, and in brackets how many times as long as `optimize` takes.\n")
    print(f"| Work | Type | {' | '.join(options.contenders)} |\n|---|---|{'---|' * len(options.contenders)}")
    for dtype in options.dtypes:
        for name in options.workloads:
            times = measure(name, dtype, options.contenders, options.rounds)
            print(
                f"| `{name}` | {dtype} | {' | '.join(cell(times, one) for one in options.contenders)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
