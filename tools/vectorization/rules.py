"""Reads a disassembly of the library on standard input, and fails if a kernel's code has gone wrong.

The arguments are the instruction sets that must have tiles.

The inner loop of each GEMM tile must multiply whole vectors, call nothing and store nothing. Attention and
convolution use those tiles too. The other kernels must use their ISA's vectors, with every operation inlined.
The inner loop of each matrix kernel must also be short enough to keep its unit busy.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from listing import Function, functions, innermost_loop


@dataclass
class Isa:
    """Patterns for a whole vector, and for the instructions that multiply, by the name of the arithmetic."""

    vector: str
    products: dict[str, str]


X86 = {
    "Fma": r"vfmadd\d+ps|mulps",
    "DotBf16x2": "vdpbf16ps",
    "DotI16x2": "v?pmaddwd",
    "DotI8x4": r"(\{vex\} )?vpdpbusd",
    "DotSmallQuants": "vpmaddubsw|pmullw",
}
ARM = {
    "Fma": "fmla",
    "DotBf16x2": "bfdot",
    "DotI16x2": "sm(la|ul)l2?",
    "DotI8x4": "u?sdot",
    "DotSmallQuants": "mla",
}
ISAS = {
    "Sse2": Isa("%xmm", X86),
    **dict.fromkeys(["Avx2", "AvxVnni"], Isa("%ymm", X86)),
    **dict.fromkeys(["Avx512", "Avx512Vnni", "Avx512Bf16"], Isa("%zmm", X86)),
    **dict.fromkeys(["Neon", "NeonDotprod", "NeonI8mm", "NeonBf16"], Isa(r"\.(4s|8h|16b)|\bq\d", ARM)),
}


@dataclass
class Unit:
    """A matrix unit's multiplications, how many its widest inner loop has, and the most instructions for each."""

    product: str
    products: int
    bound: int


UNITS = {
    # A multiplication takes 16 cycles, in which one instruction a cycle is far from any limit.
    "Tiles": Unit("tdp(bsud|bf16ps) ", 4, 16),
    # A Neoverse V1 starts up to 8 instructions in a cycle, of which 4 can be multiplications.
    "Mmla": Unit("(us|bf)mmla ", 48, 2),
}
# The instruction sets beside which a unit runs.
WITH_UNITS = {"Avx512Vnni", "Avx512Bf16", "NeonI8mm", "NeonBf16"}
# The kernels of full width.
MATRIX = re.compile(r"matrix::(?:(panel)::multiply<.*, 4>|(strip)::multiply<(?:.*amx.*, 2>|.*mmla.*, 4>))")

UNROLL = 4
KERNEL = re.compile(r"<(\w+) as Target>::with_features::<(.*)>$")
TILE = re.compile(r"tile<(\w+)<\w+>, .*, (\d+), (\d+), (\d+)>")
GEMV = re.compile(r"gemv<\w+, \w+, (\d+), (\d+)>")
# These tasks only choose among kernels, whose names start like this. The loops are in those.
DISPATCHERS = {
    "Task<NormOp>": "<NormOp>::run_as<",
    "Task<EmbeddingOp>": "<Kernel<",
    "Task<AttentionOp>": "<Segment>::score<",
    "Task<Direct>": "<Tiles>::slide_tiles<",
    "Task<Merge>": "<Merger>::run<",
}
CALL = re.compile(r"(call|blr?) ")
SCALAR = re.compile(r"v?(fmadd\d+|mul|add)ss |f(madd|mul|add|mla) s\d")
# Scalar code uses vector registers too: for copies, zeros and signs, and on x86 for all its floats.
COMPUTES_LANES = re.compile(
    r"(?!v?(mov|p?xor|p?and|p?or|ins|umov|fmov|ld|st))(\w+ps|v?p\w+|vcvt\w*ph\w*|\w+(?= v\d)) "
)
VECTOR_STORE = re.compile(r"v?mov\w+ %[xyz]mm\d+,.*\(|st(u?r|p) q\d|st1 ")
# SSE2 widens f16 in twenty instructions, whose constants are worth more in registers than the sums are.
MAY_SPILL = re.compile(r"<Sse2>, F16ToF32|gemv<Sse2, f16")
OUT_OF_LINE = re.compile(
    r"core::core_arch::(x86::(sse|avx|fma|f16c)|aarch64|arm_shared)|^<?zendnnl_simd::(?!dispatch|.*::detect$)"
)


def loop_problems(function: Function, isa: Isa, arithmetic: str, expected: int) -> Iterator[str]:
    product = re.compile(rf"({isa.products[arithmetic]}) .*({isa.vector})")
    blocks = function.blocks()
    counts = {at: sum(map(bool, map(product.match, block.code))) for at, block in blocks.items()}
    # Remainders have the same products, but fewer of them or within a longer loop.
    loops = [
        (-count, len(loop), loop)
        for at, count in counts.items()
        if count and (loop := innermost_loop(blocks, at))
    ]
    loop = min(loops)[2] if loops else []
    if (products := sum(map(bool, map(product.match, loop)))) < expected:
        yield f"has {products} vector products in its inner loop, not {expected}"
    faults = {"calls out": CALL, "is scalar": SCALAR}
    if not MAY_SPILL.search(function.name):
        faults["spills"] = VECTOR_STORE
    for problem, pattern in faults.items():
        if found := list(filter(pattern.match, loop)):
            yield f"{problem}: {len(found)} like `{found[0][:60]}` beside {products} products"


def matrix_problems(function: Function, unit: Unit) -> Iterator[str]:
    blocks, product = function.blocks(), re.compile(unit.product)
    loops = [
        innermost_loop(blocks, at) for at, block in blocks.items() if any(map(product.match, block.code))
    ]
    whole = [loop for loop in loops if sum(map(bool, map(product.match, loop))) == unit.products]
    if not (loop := min(whole, key=len, default=[])):
        yield f"has no loop of {unit.products} matrix products"
    elif len(loop) > unit.bound * unit.products or any(
        CALL.match(text) or VECTOR_STORE.match(text) for text in loop
    ):
        yield f"calls out, spills or is too long: {len(loop)} instructions for {unit.products} products"
    else:
        print(f"{function.name}: {len(loop)} instructions for {unit.products} products")


def has_vector_loop(function: Function, isa: Isa) -> bool:
    blocks, vector = function.blocks(), re.compile(isa.vector)
    return any(
        any(vector.search(text) and COMPUTES_LANES.match(text) for text in block.code)
        and innermost_loop(blocks, at)
        for at, block in blocks.items()
    )


def kernel_problems(function: Function, isa: Isa) -> Iterator[str]:
    if tile := TILE.search(function.name):
        yield from loop_problems(function, isa, tile[1], UNROLL * prod(map(int, tile.groups()[1:])))
    elif MATRIX.search(function.symbol):
        yield from matrix_problems(
            function, next(UNITS[name] for name in UNITS if f"<{name}<" in function.name)
        )
    elif gemv := GEMV.search(function.name):
        yield from loop_problems(function, isa, "Fma", int(gemv[1]) * int(gemv[2]))
    elif not has_vector_loop(function, isa):
        yield "has no loop over vectors of its ISA"


def main() -> None:
    problems: list[str] = []
    kernels: Counter[str] = Counter()
    tiles: Counter[str] = Counter()
    with_units: set[str] = set()
    names: list[tuple[str, str]] = []
    needed: list[tuple[str, str]] = []
    for function in functions(sys.stdin):
        if kernel := KERNEL.match(function.name):
            kernels[kernel[1]] += 1
            tiles[kernel[1]] += bool(TILE.search(function.name))
            if MATRIX.search(function.symbol):
                with_units.add(kernel[1])
            name = kernel[2].removeprefix("(), ").removesuffix("::{closure#0}")
            names.append((kernel[1], name))
            if starts := [start for task, start in DISPATCHERS.items() if task in name]:
                needed.append((kernel[1], starts[0]))
                continue
            problems += [
                f"{kernel[1]}: {name} {problem}" for problem in kernel_problems(function, ISAS[kernel[1]])
            ]
        elif OUT_OF_LINE.search(function.symbol):
            problems.append(f"{function.symbol} was not inlined")
    for isa, count in sorted(kernels.items()):
        print(f"{isa}: read {count} kernels, of which {tiles[isa]} are tiles")
    # If the names of the functions change, these rules must not pass for having read nothing.
    problems += [f"{isa}: found no tile" for isa in sys.argv[1:] if not tiles[isa]]
    problems += [f"{isa}: found no matrix kernel" for isa in WITH_UNITS & set(sys.argv[1:]) - with_units]
    for isa, start in needed:
        if not any(of == isa and name.startswith(start) for of, name in names):
            problems.append(f"{isa}: found no kernel like {start}")
    sys.exit("\n".join(sorted(problems)) or (None if kernels else "found no kernel"))


if __name__ == "__main__":
    main()
