"""Lists of rows. A row is a kind of work and its sizes."""

import math
import random
from pathlib import Path

from . import serving, work
from .work import BAGS, GROUP, ROWS, Sizes

Row = tuple[str, Sizes]

MAKERS = work.MAKERS | serving.MAKERS
FORMATS = ("f32", "bf16", "f16", "int8", "q8_0", "w4a8")
# A sampled matmul has no more multiply-adds or weights than these, so that it gets many rounds.
MOST_PRODUCTS, MOST_WEIGHTS = 1 << 32, 1 << 26
SAMPLE = 24


def parse(text: str) -> Row:
    kind, _, sizes = text.rpartition(":")
    kind = kind or "f32"
    if kind not in MAKERS:
        raise ValueError(f"'{kind}' is no kind of work; expected one of {', '.join(MAKERS)}")
    parts = sizes.split("x")
    if len(parts) != MAKERS[kind][1] or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise ValueError(f"{kind} needs {MAKERS[kind][1]} sizes with x between them, and has '{sizes}'")
    return kind, tuple(map(int, parts))


def listed(text: str) -> list[Row]:
    return [parse(row) for row in text.split()]


TABLE = [
    *listed("""128x768x3072 1024x1024x1024 f32_gelu:128x768x3072 f32_gelu:1024x1024x1024 small:32x32x32
        small:64x64x64 1x4096x4096 4x4096x4096 16x4096x4096 bf16:1x4096x4096 f16:1x4096x4096 bf16:128x768x3072
        f16:128x768x3072 int8:128x768x3072 int8:1024x1024x1024 int8:1x4096x4096 q8_0:1x4096x4096
        q8_0:128x768x3072 w4a8:1x4096x4096 w4a8:128x4096x4096"""),
    *((kind, (1_000_000, 128, 2048, 20)) for kind in BAGS),
    *listed("attention:12x512x64 causal:32x1024x128 decode:32x2048x128"),
    *((kind, (512, 768)) for kind in ROWS),
]


QUANTISED: list[Row] = [
    (kind, (m, 4096, 4096))
    for kind in ("q4_k", "q5_k", "q6_k", "iq4_xs", "mxfp4", "gptq")
    for m in (1, 4, 16, 256)
]


# The caches are shaped like Llama 3 8B's, and the experts like Qwen3-30B-A3B's.
SERVING = [
    *listed("causal_bf16:32x1024x128"),
    *((kind, (32, 8, keys, 128)) for keys in (4096, 32768) for kind in serving.CACHES),
    *listed("experts:1x2048x768x128x8 experts:256x2048x768x128x8"),
]


NARROW = listed("""1x4096x8 20000x16x1 1024x256x1 512x768x2 plain:1x4096x8 plain:20000x16x1 plain:1024x256x1
    batch:4096x1x64x1 batch:2048x8x8x8 batch:512x16x16x16 batch:96x49x32x49""")


def every_m() -> list[Row]:
    return [(kind, (m, 2048, 2560)) for kind in FORMATS for m in range(1, 33)]


def odd(seed: int) -> list[Row]:
    """Sizes that are no multiple of anything, except where a format needs whole groups."""
    chance = random.Random(seed)

    def size(low: int, high: int) -> int:
        return int(math.exp(chance.uniform(math.log(low), math.log(high)))) | 1

    def depth(kind: str) -> int:
        return size(8, 96) * GROUP if kind in ("q8_0", "w4a8") else size(256, 3000)

    rows: list[Row] = [
        (kind, (size(*m), depth(kind), size(256, 3000))) for kind in FORMATS for m in ((1, 16), (33, 500))
    ]
    rows += [
        (kind, (size(3, 24), size(200, 1200), chance.choice((64, 80, 96, 128))))
        for kind in ("attention", "causal", "decode")
    ]
    return rows + [(kind, (size(100, 700), size(300, 2000))) for kind in ROWS]


def sample(folder: Path, seed: int) -> list[Row]:
    """From the matmul files of ZenDNN's benchdnn. Where a line has no M or no types, they are drawn."""
    chance, rows = random.Random(seed), set[Row]()
    for path in sorted(folder.glob("matmul-*.txt")):
        for line in path.read_text("utf-8-sig").splitlines():
            fields = [field.strip() for field in line.split(",")]
            numbers = [
                int(field) for field in fields[: 3 if fields[0].isdecimal() else 5] if field.isdecimal()
            ]
            if len(numbers) in (2, 3):
                m, k, n = ([chance.choice((1, 4, 16, 64, 256))] + numbers)[-3:]
                types = {"f32:f32:f32": "f32", "bf16:bf16:bf16": "bf16", "bf16:s8:bf16": "q8_0"}
                kind = next((types[field] for field in fields if field in types), None) or chance.choice(
                    FORMATS
                )
                if m * k * n <= MOST_PRODUCTS and k * n <= MOST_WEIGHTS:
                    rows.add(("f32" if k % GROUP else kind, (m, k, n)))
    if len(rows) < SAMPLE:
        raise ValueError(
            f"the files matmul-*.txt in '{folder}' have {len(rows)} shapes, and a sample is {SAMPLE}"
        )
    return sorted(chance.sample(sorted(rows), SAMPLE))
