"""Functions whose operators run in one call."""

import functools
from collections.abc import Callable
from typing import Any

from . import _native
from ._arrays import Array, Traced, as_array, empty
from ._weights import PackedWeights

# A function keeps the plans that it used last: this many, or fewer if the buffers of the older ones pass that size.
MAX_PLANS = 16
MAX_IDLE_BYTES = 64 << 20

OPTIONS = (type(None), bool, int, float, str)


def plan(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that has all of a function's operators run in one call, on buffers that are reused.

    The first call with some shapes, types, strides and options runs the function and records its operators. Later ones
    replay those without it, on the arrays that they are given.

    Arguments are positional: arrays, `PackedWeights`, and options that are numbers, strings or None. Every array that
    the operators use must be an argument, or come from one of them. Inside the function an array has only `shape`,
    `ndim`, `dtype`, `T`, `reshape`, `swapaxes` and slicing. The function returns None, an operator's result, or a tuple
    of those.
    """
    # The last to be used comes first. Threads share the list, so it is only ever replaced as a whole.
    plans: list[_native.Plan] = []

    def promote(first: _native.Plan) -> None:
        kept, idle_bytes = [first], 0
        for other in plans:
            if (
                other is not first
                and len(kept) < MAX_PLANS
                and idle_bytes + other.buffer_bytes <= MAX_IDLE_BYTES
            ):
                kept.append(other)
                idle_bytes += other.buffer_bytes
        plans[:] = kept

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        if _native.is_recording():
            return function(*arguments)
        used, returned = _native.run_first_fit(plans, arguments) or _record(function, arguments)
        if not plans or plans[0] is not used:
            promote(used)
        return returned

    return run


def _record(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[_native.Plan, Any]:
    made: list[Array] = []
    traced = [
        one
        if isinstance(one, (*OPTIONS, PackedWeights))
        else Traced(as_array("argument of a plan", one), made)
        for one in arguments
    ]
    with _native.Recording() as recording:
        returned = function(*traced)
        is_tuple = isinstance(returned, tuple)
        results: list[Array] = [
            getattr(one, "_traced_array", None) for one in (returned if is_tuple else [returned])
        ]
        results = [] if returned is None else results
        buffers = [array for array in made if not any(array is result for result in results)]
        if len(buffers) + len(results) != len(made):
            raise ValueError(
                f"invalid result of {function.__name__}: expected new results of operators, each once, "
                "found an argument, a view or another object. zendnnl.copy makes a result of a view"
            )

        layouts = [(empty(one, [0]), one.shape) for one in results]
        allocate = functools.partial(_allocate, layouts, is_tuple)
        plan = recording.finish(arguments, results, buffers, allocate)
    return plan, tuple(results) if is_tuple else (results or [None])[0]


def _allocate(layouts: list[tuple[Array, Any]], is_tuple: bool) -> Any:
    """The results of a later run, as the function returned them."""
    results = [empty(like, shape) for like, shape in layouts]
    return tuple(results) if is_tuple else (results or [None])[0]
