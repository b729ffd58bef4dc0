"""The contenders and the probes of the limits take turns, and the best round of each counts."""

import math
import random
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from . import native, pytorch
from .contender import Call, Prepare, Problem
from .field import BY_COLUMNS, BY_ROWS, COPY, OURS, PEERS, TWO_THREADS, copy
from .work import Array, Work, aligned

# More than any last-level cache that one core can fill.
BEYOND_CACHES = 256 << 20
MOST_COPIES = 128
# Shorter calls are repeated for this long between two readings of the clock.
SHORTEST_TIMING = 200e-6
# With two threads, the first calls wake the worker and move the operands to its core.
SHORTEST_SHARED_TIMING = 3e-3
# After the first rounds, a peer that is this many times slower than the best has no more turns.
HOPELESS, FIRST_ROUNDS = 2.0, 3


@dataclass
class Result:
    kind: str
    sizes: tuple[int, ...]
    # Seconds for a call.
    times: dict[str, float] = field(default_factory=dict)
    # The peers that gave a wrong answer.
    wrong: set[str] = field(default_factory=set)
    # Seconds, or zero for work that has no such limit.
    arithmetic_limit: float = 0
    reading_limit: float = 0
    # What the arithmetic probe gains from a second thread.
    probe_gain: float = 0

    @property
    def name(self) -> str:
        return f"{self.kind}:{'x'.join(map(str, self.sizes))}"

    @property
    def limit(self) -> float:
        return max(self.arithmetic_limit, self.reading_limit)

    @property
    def best_peer(self) -> tuple[str, float]:
        right = [
            (name, time) for name, time in self.times.items() if name in PEERS and name not in self.wrong
        ]
        return min(right, key=lambda entry: entry[1], default=("none", math.inf))


class Runner:
    def __init__(self, name: str, work: Work, calls: list[Call], output: Array) -> None:
        self.name, self.work, self.calls, self.output, self.best = name, work, calls, output, math.inf
        self.verified: Array | None = None

    def round(self, wrong: set[str]) -> None:
        """Two passes over the copies, so that the last runner's data has left the caches by the second."""
        shortest = SHORTEST_SHARED_TIMING if self.name == TWO_THREADS else SHORTEST_TIMING
        for _ in range(2):
            times = 1 if self.work.is_streamed else max(1, int(shortest / self.best))
            seconds = 0.0
            for call in self.calls:
                self.output.view(np.uint8).fill(0xFF)
                start = perf_counter()
                answer = call(times)
                seconds += perf_counter() - start
                if self.name != COPY and not self.is_right(answer):
                    if self.name in (*OURS, BY_COLUMNS, BY_ROWS):
                        raise AssertionError(f"{self.name} is wrong in {self.work.kind} of {self.work.sizes}")
                    wrong.add(self.name)
            self.best = min(self.best, seconds / times / len(self.calls))

    def is_right(self, answer: Array) -> bool:
        if self.verified is None or not np.array_equal(self.verified, answer):
            self.verified = answer.copy() if self.work.accepts(answer) else None
        return self.verified is not None


def copies(work: Work) -> int:
    return min(math.ceil(BEYOND_CACHES / work.weight_bytes), MOST_COPIES) if work.is_streamed else 1


def entrants(work: Work, contenders: dict[str, Prepare]) -> list[Runner]:
    """Those that can do the work, ready to be timed."""
    shared = [aligned(operand) for operand in work.operands]
    output = aligned(np.zeros(work.expected.shape, work.output_type))
    problems = [
        Problem(work, [aligned(a) if i in work.weights else a for i, a in enumerate(shared)], output)
        for _ in range(copies(work))
    ]
    return [
        Runner(name, work, calls, output)
        for name, prepare in contenders.items()
        if (calls := [call for problem in problems if (call := prepare(problem))])
    ]


def take_turns(runners: list[Runner], result: Result, rounds: int, chance: random.Random) -> None:
    """One more round, after so many."""
    # The last-level cache takes several passes to settle, so a fixed order would favour the later ones.
    for runner in chance.sample(runners, len(runners)):
        if rounds < FIRST_ROUNDS or runner.name not in PEERS or runner.best < HOPELESS * result.best_peer[1]:
            runner.round(result.wrong)
            result.times[runner.name] = runner.best


def race(work: Work, seconds: float, contenders: dict[str, Prepare]) -> Result:
    runners, chance = entrants(work, contenders | {COPY: copy}), random.Random(0)
    result, memory = Result(work.kind, work.sizes), native.Memory(copies(work) * work.weight_bytes)
    rates, rounds, end = np.zeros(3), 0, perf_counter() + seconds
    while rounds < FIRST_ROUNDS or perf_counter() < end:
        take_turns(runners, result, rounds, chance)
        probes = [native.arithmetic_rate(work.arithmetic, threads) for threads in (1, 2)]
        rates, rounds = np.maximum(rates, [*probes, memory.read_rate()]), rounds + 1

    pytorch.forget_weights()
    one_thread, two_threads, reading = map(float, rates)
    result.arithmetic_limit, result.reading_limit = work.operations / one_thread, work.weight_bytes / reading
    result.probe_gain = two_threads / one_thread
    return result
