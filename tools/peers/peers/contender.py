"""What a contender is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .work import Array, Work, aligned, widened

# Does the work so many times, and returns the output.
Call = Callable[[int], Array]


@dataclass(frozen=True)
class Problem:
    """Some work, with one copy of its weights."""

    work: Work
    operands: list[Array]
    output: Array

    def with_f32_activations(self) -> "Problem":
        activations = aligned(widened(self.operands[0]).astype(np.float32))
        return Problem(self.work, [activations, *self.operands[1:]], self.output)


# Does all that can be done beforehand, or returns None if the contender cannot do this work.
Prepare = Callable[[Problem], Call | None]


def repeating(once: Callable[[], object], output: Array) -> Call:
    """The call of a function that writes into `output`."""

    def call(times: int) -> Array:
        for _ in range(times):
            once()
        return output

    return call
