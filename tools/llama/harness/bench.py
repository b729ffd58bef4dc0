"""Times a native build of llama.cpp at its best settings, and the same with the plug-in."""

import argparse
import ctypes
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import models
from .driver import WITH_PLUGIN, Build, Context, Driver, Logits, row_errors

MODELS = {
    "smollm2": lambda: models.real_model("smollm2"),
    "gpt2": lambda: models.real_model("gpt2"),
    "8b": lambda: models.random_model(models.LLAMA_3_8B),
    "moe": lambda: models.random_model(models.QWEN3_30B_A3B),
}
DEPTH = 4096
# Rounding the activations to 8 bits moves a real model's logits by a few percent, in either contender.
MOST_ERROR = 0.15
# OpenMP's threads spin for a while after their work, and would slow the next contender.
PAUSE = 0.03


@dataclass(frozen=True)
class Work:
    tokens: int
    sequences: int = 1
    depth: int = 0
    # One after another.
    steps: int = 1


WORKS = {
    "prompt64": Work(64),
    "prompt512": Work(512),
    "batch4": Work(1, 4, steps=4),
    "batch16": Work(1, 16, steps=2),
    "decode": Work(1, steps=8),
    "deep_prompt": Work(128, depth=DEPTH),
    "deep_decode": Work(1, depth=DEPTH, steps=4),
}


@dataclass
class Contender:
    name: str
    context: Context
    best: float = float("inf")


def one_round(context: Context, work: Work, threads: int, wants_all: bool) -> tuple[float, Logits]:
    time.sleep(PAUSE)
    context.truncate(work.depth)
    seconds, rows = 0.0, []
    for _ in range(work.steps):
        rows.append(context.decode(work.tokens, work.sequences, threads, wants_all))
        seconds += context.driver.seconds
    return seconds / work.steps, np.concatenate(rows)


def race(
    stock: list[Contender], ours: list[Contender], work: Work, threads: int, wants_all: bool, seconds: float
) -> Contender:
    """Sets the best time of each, and returns the fastest of stock's. Those that are far behind that one drop out."""
    running, expected, end = stock + ours, None, time.monotonic() + seconds
    for contender in running:
        contender.best = float("inf")
    rounds = 0
    while rounds < 3 or time.monotonic() < end:
        for contender in running:
            took, logits = one_round(contender.context, work, threads, wants_all)
            expected = logits if expected is None else expected
            if not (error := np.median(row_errors(logits, expected))) <= MOST_ERROR:
                raise RuntimeError(f"the logits of {contender.name} are off by {error:.2f}")
            contender.best = min(contender.best, took)
        rounds, fastest = rounds + 1, min(stock, key=lambda contender: contender.best)
        margin = 1.5 if rounds == 1 else 1.2
        running = [contender for contender in stock if contender.best < margin * fastest.best] + ours
    return fastest


def read_seconds(size: int, threads: int) -> float:
    """The least time in which so many bytes can be read."""
    probes = ctypes.CDLL(os.environ["LLAMA_PROBES"])
    probes.new_memory.restype, probes.read_rate.restype = ctypes.c_void_p, ctypes.c_double
    memory = ctypes.c_void_p(probes.new_memory(ctypes.c_size_t(size)))
    rate = max(float(probes.read_rate(memory, ctypes.c_size_t(threads))) for _ in range(10))
    probes.release_memory(memory)
    return size / rate


def speeds(model: Path, is_real: bool, options: argparse.Namespace) -> Iterator[str]:
    native = Build.named("native")
    # llama.cpp skips most of the last layer for a token whose logits nobody wants, which is half of a model of two layers.
    wants_all = not is_real
    with ExitStack() as stack, tempfile.TemporaryDirectory() as folder:
        loaded = {
            "repacked": stack.enter_context(Driver(native, {})).load(model),
            "plain": stack.enter_context(Driver(native, {})).load(model, repacks=False),
        }
        plugged = {"ours": stack.enter_context(Driver(native, WITH_PLUGIN)).load(model)}
        if options.in_place:
            plugged["in place"] = stack.enter_context(
                Driver(native, WITH_PLUGIN | {"ZENDNNL_GGML_PACK": "0"})
            ).load(model)
        for name in options.works:
            work = WORKS[name]
            cells = max(work.depth + 512, 256 * work.sequences)
            stock = [
                Contender(
                    f"{kind}, {'flash' if flash else 'no flash'}",
                    one.start(cells, work.sequences, flash=flash),
                )
                for kind, one in loaded.items()
                for flash in (True, False)
            ]
            ours = [Contender(kind, one.start(cells, work.sequences)) for kind, one in plugged.items()]
            # The plug-in fills every cache, as it is quicker. Without flash attention a cache has another layout.
            for flash in [True, False] if work.depth else []:
                state = Path(folder, f"{flash}")
                if not state.exists():
                    filler = plugged["ours"].start(cells, flash=flash)
                    for _ in range(work.depth // 512):
                        filler.decode(512, wants_all=False)
                    filler.save(state)
                for contender in stock + ours:
                    if flash != contender.name.endswith("no flash"):
                        contender.context.restore(state)
            for threads in options.threads:
                best = race(stock, ours, work, threads, wants_all, options.seconds)
                count = work.tokens * work.sequences
                row = (
                    f"{name} | {threads} | {count / best.best:.1f} | {best.name} | {count / ours[0].best:.1f}"
                )
                row += "".join(f" | {best.best / contender.best:.2f}x" for contender in ours)
                # A token reads only a few of the experts.
                if name == "decode" and "moe" not in model.name:
                    limit = read_seconds(model.stat().st_size, threads)
                    row += f" | {limit / best.best:.0%} and {limit / ours[0].best:.0%} of reading"
                yield row


def costs(model: Path) -> str:
    """The peak memory through a prompt and a token, and the time to the first token, each at stock's best."""

    def measure(variables: dict[str, str], repacks: bool) -> tuple[int, float]:
        with Driver(Build.named("native"), variables) as driver:
            start = time.monotonic()
            context = driver.load(model, repacks).start(1024)
            context.decode(1)
            seconds = time.monotonic() - start
            context.decode(512, wants_all=False)
            context.decode(1)
            return driver.memory("VmHWM"), seconds

    stock, ours = (
        [measure({}, repacks) for repacks in (False, True, False)],
        [measure(WITH_PLUGIN, True) for _ in range(2)],
    )
    (peak, seconds), (our_peak, our_seconds) = (
        [min(values) for values in zip(*runs)] for runs in (stock, ours)
    )
    more = (our_seconds - seconds) / (model.stat().st_size / 1e9)
    return f"peak {our_peak >> 20} MiB, {our_peak / peak:.2f}x of stock; first token after {more:+.2f} s more for each GB"


def main() -> None:
    parser = argparse.ArgumentParser("tools/llama/run bench", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["smollm2", "8b"])
    parser.add_argument(
        "--formats",
        nargs="+",
        default=["q4_k_m", "q4_0", "q8_0", "bf16"],
        help="as llama-quantize names them",
    )
    parser.add_argument("--works", nargs="*", choices=WORKS, default=list(WORKS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument(
        "--seconds", type=float, default=3, help="for each row, or three rounds if those take longer (3)"
    )
    parser.add_argument("--in-place", action="store_true", help="also time the plug-in without packing")
    options = parser.parse_args()

    print(
        "| Model | Format | Work | Threads | Stock's tokens/s | Its best settings | Ours | Ratio |"
        + " In place |" * options.in_place
    )
    for name in options.models:
        for kind in options.formats:
            model = models.quantized(MODELS[name](), kind)
            for row in speeds(model, name in models.REAL, options):
                print(f"| {name} | {kind} | {row} |", flush=True)
            print(f"{name}, {kind}: {costs(model)}", flush=True)


if __name__ == "__main__":
    main()
