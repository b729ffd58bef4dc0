"""GGML's formats read where they lie, as from a mapped file, beside packed weights. Both come from memory."""

from dataclasses import replace
from statistics import geometric_mean

from . import ggml_formats, native, work
from .field import BY_COLUMNS, OURS, PACKED
from .race import race
from .report import line

ROWS, SIDE = (1, 4, 8, 16, 64, 256), 4096


def compare(seconds: float) -> None:
    contenders = {PACKED: OURS[PACKED], BY_COLUMNS: native.contender(native.OURS, "in place")}
    ratios = []
    print("\n" + line("Format", *(f"M = {rows}" for rows in ROWS)) + "\n" + "|---" * (1 + len(ROWS)) + "|")
    for kind in ggml_formats.BLOCKS:
        for rows in ROWS:
            product = replace(work.quantised_product(kind, (rows, SIDE, SIDE)), is_streamed=True)
            times = race(product, seconds, contenders).times
            ratios.append(times[PACKED] / times[BY_COLUMNS])
        print(line(f"`{kind}`", *(f"{ratio:.2f}x" for ratio in ratios[-len(ROWS) :])), flush=True)
    print(f"\nThe geometric mean is {geometric_mean(ratios):.2f}x, and the lowest {min(ratios):.2f}x.")
