"""`matmul_direct` on constant weights that come from memory, beside packed weights and ZenDNN."""

from dataclasses import replace
from statistics import geometric_mean

from . import native, pytorch, work
from .contender import Call, Problem
from .field import BY_COLUMNS, BY_ROWS, OURS, PACKED
from .race import race
from .report import line, milliseconds
from .suites import FORMATS

ROWS, SIDE = (1, 4, 16, 128), 4096
ZENDNN = "ZenDNN"


def by_rows(problem: Problem) -> Call | None:
    """GGML's blocks have only the other layout."""
    if "codes" in problem.work.extras:
        return None
    a, b = problem.operands
    transposed = Problem(problem.work, [a, work.aligned(b.T)], problem.output)
    return native.contender("libdirect.so", "by rows")(transposed)


def compare(seconds: float) -> None:
    contenders = {
        PACKED: OURS[PACKED],
        BY_COLUMNS: native.contender("libdirect.so"),
        BY_ROWS: by_rows,
        ZENDNN: pytorch.zendnn,
    }
    ratios: dict[str, list[float]] = {"N×K": [], "K×N": [], "N×K over ZenDNN": []}
    print("\n" + line("Work", "ms, packed", *ratios) + "\n" + "|---" * 5 + "|")
    for kind, rows in ((kind, rows) for kind in FORMATS for rows in ROWS):
        result = race(replace(work.product(kind, (rows, SIDE, SIDE)), is_streamed=True), seconds, contenders)
        times = {name: time for name, time in result.times.items() if name not in result.wrong}
        cells = []
        for column, (rival, way) in zip(
            ratios.values(), [(PACKED, BY_COLUMNS), (PACKED, BY_ROWS), (ZENDNN, BY_COLUMNS)]
        ):
            if rival in times and way in times:
                column.append(times[rival] / times[way])
            cells.append(f"{column[-1]:.2f}x" if rival in times and way in times else "")
        print(line(f"`{result.name}`", milliseconds(times[PACKED]), *cells), flush=True)
    for name, summary in ("Geometric mean", geometric_mean), ("Lowest", min):
        print(line(name, "", *(f"{summary(column):.2f}x" if column else "" for column in ratios.values())))
