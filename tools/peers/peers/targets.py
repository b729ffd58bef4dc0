"""How fast each kind of work is meant to be. A shape has the target of the nearest one in the table."""

import math
from dataclasses import dataclass

from .field import COPY, PACKED, TWO_THREADS
from .race import Result
from .serving import CACHES
from .work import BAGS, QUANTISED, ROWS

# No ratio asks for more of the limit than this.
MOST_OF_THE_LIMIT = 0.92
# It is enough to come this close to a peer that has this much of the limit.
TIE, SATURATED = 1.03, 0.9


@dataclass(frozen=True)
class Target:
    # Of the limit.
    share: float = 0
    # To the fastest peer.
    ratio: float = 1

    def __str__(self) -> str:
        return f"{self.share:.0%}" if self.share else f"{self.ratio:.2f}x"


def target_of(result: Result, isa: str) -> Target:
    def by_rows(targets: dict[int, Target]) -> Target:
        return targets[min(targets, key=lambda rows: abs(math.log(rows / result.sizes[0])))]

    blocks = Target(ratio=2.5 if "vnni" in isa or "bf16" in isa else 1.3)
    match result.kind:
        case "f32":
            return by_rows({1: Target(0.90), 4: Target(0.80), 16: Target(0.75), 128: Target(0.92)})
        case "f32_gelu":
            return Target(0.92 / 1.06)
        case "small":
            return Target(ratio=1 / 1.05)
        case "bf16" | "f16":
            return by_rows({1: Target(0.85), 128: Target(0.90)})
        case "int8":
            return by_rows({1: Target(0.80), 128: Target(0.88)})
        case "q8_0":
            return by_rows({1: Target(0.80), 128: blocks})
        case "w4a8":
            return by_rows({1: Target(0.75), 128: blocks})
        case kind if kind in QUANTISED:
            return by_rows({1: Target(0.90), 4: Target(), 16: Target(ratio=2), 256: Target(ratio=1.5)})
        case "causal_bf16":
            return Target(ratio=2)
        case kind if kind in CACHES:
            return Target(0.85)
        case "experts":
            return by_rows({1: Target(), 256: Target(ratio=1.5)})
        case "attention" | "decode":
            return Target(0.80)
        case "causal":
            return Target(0.75)
    return Target(ratio=1.1 if result.kind in BAGS + ROWS else 1)


def attainment(result: Result, target: Target) -> float | None:
    """The time that the target allows, over ours. From 1 up, it is met. A ratio needs a peer."""
    peer = result.best_peer[1]
    if math.isinf(peer) and not target.share:
        return None
    allowed = max(
        peer / target.ratio, min(peer, max(result.limit / MOST_OF_THE_LIMIT, result.times.get(COPY, 0)))
    )
    if result.limit > SATURATED * peer:
        allowed = max(allowed, TIE * peer)
    if target.share:
        allowed = min(allowed, result.limit / target.share)
    return allowed / result.times[PACKED]


def scaling(result: Result) -> float:
    """Our gain from a second thread, over that of arithmetic alone."""
    return result.times[PACKED] / result.times[TWO_THREADS] / result.probe_gain
