"""The table, in Markdown, and the chart."""

from pathlib import Path
from statistics import geometric_mean

from .field import PACKED, TWO_THREADS
from .race import Result
from .targets import attainment, scaling, target_of

COLUMNS = (
    "Work",
    "ms",
    "Best peer",
    "ms",
    "Ratio",
    "Of the limit",
    "Target",
    "Reached",
    "2 threads",
)


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def header() -> str:
    return line(*COLUMNS) + "\n" + "|---" * len(COLUMNS) + "|"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:#.3g}".rstrip(".") if seconds < 1 else f"{seconds * 1e3:.0f}"


def ratio(result: Result) -> float:
    return result.best_peer[1] / result.times[PACKED]


def row(result: Result, isa: str) -> str:
    times, (peer, peer_time), target = result.times, result.best_peer, target_of(result, isa)
    ours, reached = times[PACKED], attainment(result, target)
    share = (
        f"{result.limit / ours:.0%}{' R' * (result.reading_limit > result.arithmetic_limit)}"
        if result.limit
        else ""
    )
    threads = f"{ours / times[TWO_THREADS]:.2f}x ({scaling(result):.2f})" if TWO_THREADS in times else ""
    verdict = "" if reached is None else f"{reached:.2f}" if reached >= 1 else f"**{min(reached, 0.99):.2f}**"
    rival = (peer.split(",")[0], milliseconds(peer_time), f"{ratio(result):.2f}x")
    return line(
        f"`{result.name}`",
        milliseconds(ours),
        *(("none", "", "") if peer == "none" else rival),
        share,
        str(target),
        verdict,
        threads,
    )


def details(result: Result) -> str:
    ranking = sorted(result.times.items(), key=lambda entry: entry[1])
    return "; ".join(
        f"{name} {milliseconds(time)}{' WRONG' * (name in result.wrong)}" for name, time in ranking
    )


def summary(results: list[Result], isa: str) -> str:
    reached = [share for result in results if (share := attainment(result, target_of(result, isa)))]
    ratios = [ratio(result) for result in results if result.best_peer[0] != "none"]
    lines = []
    if reached:
        lines.append(
            f"{sum(share >= 1 for share in reached)} of {len(reached)} reach their target. "
            f"The geometric mean is {geometric_mean(reached):.2f} of it, and the lowest {min(reached):.2f}."
        )
    if ratios:
        lines.append(
            f"Beside the best peer, the geometric mean is {geometric_mean(ratios):.2f}x, and the lowest {min(ratios):.2f}x."
        )
    for result in results:
        lines += [
            f"Wrong, and so left out, in {result.name}: {name}, {milliseconds(result.times[name])} ms"
            for name in sorted(result.wrong)
        ]
    return "\n".join(lines)


def draw_chart(results: list[Result], title: str, path: Path) -> None:
    from matplotlib import pyplot

    results = [result for result in results if result.best_peer[0] != "none"]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.24 * len(results)), layout="constrained")
    ratios = [ratio(result) for result in results]
    colours = ["#2a7ab0" if value >= 1 else "#d1603d" for value in ratios]
    bars = axes.barh([result.name for result in results], ratios, color=colours)
    axes.bar_label(
        bars,
        [f"{ratio(result):.2f}x {result.best_peer[0].split(',')[0]}" for result in results],
        padding=3,
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xlabel="Speed, as a multiple of the fastest peer's",
        xlim=(0, 1.2 * max(ratios)),
        ylim=(len(results) - 0.4, -0.6),
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
