"""The command line."""

import argparse
import re
from importlib.metadata import version
from pathlib import Path

from . import direct, in_place, models, native, report, suites, sweep, work
from .field import OURS, PACKED, PEERS
from .networks import NETWORKS
from .race import race

HELP = """\
  table      the rows that have targets (the default)
  quantised  K-quants, IQ4_XS, MXFP4 and GPTQ's int4, which have targets too
  serving    prompts in bf16, KV caches and experts, likewise
  narrow     products with a few columns, and batches of small ones
  resnet     the convolutions of ResNet-50; also resnext, mobilenet, convnext and whisper, or resnet_int8 and so on
  every_m    1 to 32 rows, in each format
  odd        sizes that are no multiple of anything
  FOLDER     a sample of the matmul-*.txt files in it, in benchdnn's formats
  direct     matmul_direct on constant weights, beside packed ones
  in_place   GGML's formats read where they lie, beside packed weights
  sweep      random shapes, types and layouts, each with its neighbours; it lists the cliffs
  models     the three model examples
  KIND:SIZES one row, such as bf16:16x4096x4096. Without a kind it is f32.

"""


def rows_of(name: str, seed: int) -> list[suites.Row]:
    named = {
        "table": suites.TABLE,
        "quantised": suites.QUANTISED,
        "serving": suites.SERVING,
        "narrow": suites.NARROW,
        "every_m": suites.every_m(),
        "odd": suites.odd(seed),
    }
    for network, layers in NETWORKS.items():
        named |= {
            network + suffix: [("conv" + suffix, sizes) for sizes in layers] for suffix in ("", "_int8")
        }
    return named.get(name) or (
        suites.sample(Path(name), seed) if Path(name).is_dir() else [suites.parse(name)]
    )


def main() -> None:
    epilog = HELP + (work.__doc__ or "").split("\n\n")[1]
    parser = argparse.ArgumentParser(
        "tools/peers/run", epilog=epilog, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=["table"], help="what to time; see below")
    parser.add_argument("--seconds", type=float, default=8, help="for each row (8)")
    parser.add_argument("--seed", type=int, default=1, help="of `odd`, `sweep` and a sample (1)")
    parser.add_argument("--points", type=int, default=200, help="that `sweep` draws (200)")
    parser.add_argument("--details", action="store_true", help="print the time of every contender")
    parser.add_argument("--alone", action="store_true", help="time only packed weights, against the limits")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios, as SVG or PNG")
    options = parser.parse_args()
    try:
        rows = [
            row
            for name in options.rows
            if name not in ("direct", "in_place", "sweep", "models")
            for row in rows_of(name, options.seed)
        ]
    except ValueError as error:
        parser.error(str(error))

    cpu, isa = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0], native.isa()
    print(
        f"{cpu}, {isa};",
        ", ".join(f"{name} {version(name)}" for name in ("zentorch", "onnxruntime", "mkl", "torch")),
    )
    if rows:
        print("\n" + report.header())
        results = []
        for kind, sizes in rows:
            contenders = {PACKED: OURS[PACKED]} if options.alone else OURS | PEERS
            results.append(race(suites.MAKERS[kind][0](kind, sizes), options.seconds, contenders))
            print(report.row(results[-1], isa), *[report.details(results[-1])] * options.details, flush=True)
        print("\n" + report.summary(results, isa))
        if options.chart:
            report.draw_chart(results, f"zendnnl on one core of {cpu} ({isa})", options.chart)
    if "direct" in options.rows:
        direct.compare(options.seconds)
    if "in_place" in options.rows:
        in_place.compare(options.seconds)
    if "sweep" in options.rows:
        sweep.run(options.seed, options.points)
    if "models" in options.rows:
        models.compare()


main()
