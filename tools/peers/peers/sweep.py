"""A search for cliffs: random rows, each timed in turns with a neighbour that has a little more work, and the peers."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

from . import native, pytorch
from .field import OURS, PACKED, PEERS
from .race import FIRST_ROUNDS, Result, Runner, entrants, take_turns
from .report import milliseconds
from .suites import MAKERS, Row
from .work import GROUP, ROWS, Work

# What counts as a cliff. Two times of the same work differ by up to the first.
NOISE, STEEPEST_STEP, PEER_LEAD = 1.05, 1.3, 1.1
# For a point, and for timing it again if it seems to be a cliff.
SECONDS, SECONDS_TO_CONFIRM = 0.15, 1.0
MOST_PRODUCTS = 1 << 27
KINDS = (
    "f32",
    "plain",
    "plain_kn",
    "bf16",
    "f16",
    "int8",
    "q8_0",
    "w4a8",
    "batch",
    "conv",
    "conv_int8",
    "attention",
    "rows",
)


def draw(chance: random.Random) -> tuple[Row, Row]:
    """A row, and one that is larger in one size."""

    def size(high: int, low: int = 1) -> int:
        """Half of them are round numbers, as kernels change at those."""
        exponent = chance.uniform(math.log2(low), math.log2(high))
        unit = 1 << max(int(exponent) - 2, 0) if chance.random() < 0.5 else 1
        return round(2**exponent / unit) * unit

    kind = chance.choice(KINDS)
    # The sizes, and the step of each one that may grow.
    if kind == "batch":
        sizes, steps = [size(2048, 16), size(48), size(96), size(48)], {1: 1, 2: 1, 3: 1}
    elif kind.startswith("conv"):
        side, width = size(56, 7), chance.choice((0, 0, 1, 4, 16))
        groups = size(256 // width, 4) if width else 1
        channels = [groups * width or size(256, 3) for _ in range(2)]
        sizes = [side, side, *channels, chance.choice((1, 3, 3, 5, 7)), chance.choice((1, 1, 2)), groups]
        steps = {1: sizes[5]} if width else {1: sizes[5], 2: 1, 3: 1}
    elif kind == "attention":
        kind = chance.choice(("attention", "causal", "decode"))
        sizes, steps = [size(16), size(512, 8), chance.choice((64, 128))], {0: 1, 1: 1}
    elif kind == "rows":
        kind, sizes, steps = chance.choice(ROWS), [size(512), size(4096, 16)], {0: 1, 1: 1}
    else:
        unit = GROUP if kind in ("q8_0", "w4a8") else 1
        sizes, steps = (
            [size(512), size(4096 // unit, 16 // unit or 1) * unit, size(4096)],
            {0: 1, 1: unit, 2: 1},
        )
    axis, step = chance.choice(sorted(steps.items()))
    products = math.prod(sizes[:5]) * sizes[4] // sizes[6] if kind.startswith("conv") else math.prod(sizes)
    if products > MOST_PRODUCTS:
        return draw(chance)
    return (kind, tuple(sizes)), (kind, (*sizes[:axis], sizes[axis] + step, *sizes[axis + 1 :]))


def amounts(work: Work) -> tuple[float, float]:
    """Its arithmetic, and the bytes that it reads and writes."""
    output_bytes = work.expected.size * work.output_type().itemsize
    return work.operations, sum(operand.nbytes for operand in work.operands) + output_bytes


def cliffs(works: list[Work], results: list[Result]) -> Iterator[str]:
    (less, more), (name, larger) = (
        (result.times[PACKED] for result in results),
        (result.name for result in results),
    )
    # Time may follow either amount, so a step is a cliff only if neither explains it.
    growths = [after / before for before, after in zip(*map(amounts, works)) if before]
    pair = f"`{name}` takes {milliseconds(less)} ms, and `{larger}` {milliseconds(more)}"
    if more * NOISE < less:
        yield f"More work takes less time: {pair}"
    elif not min(growths) / STEEPEST_STEP <= more / less <= max(growths) * STEEPEST_STEP:
        yield f"A step of {more / less:.2f}x: {pair}"
    peer, time = results[0].best_peer
    if time * PEER_LEAD < less:
        yield f"A peer wins: `{name}` takes {milliseconds(less)} ms, which is {time / less:.2f}x the speed of {peer}"


def examine(rows: tuple[Row, Row]) -> list[str]:
    # The operands stay in the caches, where the kernels' own steps show best.
    works = [replace(MAKERS[kind][0](kind, sizes), is_streamed=False) for kind, sizes in rows]
    ours = {PACKED: OURS[PACKED]}
    fields: list[list[Runner]] = [entrants(works[0], ours | PEERS), entrants(works[1], ours)]
    results, chance, rounds = [Result(*row) for row in rows], random.Random(0), 0
    for seconds in SECONDS, SECONDS_TO_CONFIRM:
        end, first = perf_counter() + seconds, rounds
        while rounds < first + FIRST_ROUNDS or perf_counter() < end:
            for runners, result in zip(fields, results):
                take_turns(runners, result, rounds, chance)
            rounds += 1
        if not (found := list(cliffs(works, results))):
            break
    pytorch.forget_weights()
    return found


def run(seed: int, points: int) -> None:
    chance, count = random.Random(seed), 0
    print(f"\nThe cliffs among {points} points, with the seed {seed} on {native.isa()}:\n")
    for _ in range(points):
        found = examine(draw(chance))
        count += bool(found)
        for text in found:
            print(f"- {text}.", flush=True)
    print(f"\n{count} of the {points} points have a cliff.")
