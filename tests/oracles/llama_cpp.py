"""Runs llama.cpp with and without its ZenDNN back end: `llama_cpp.py FOLDER`, as .ci/slow.d/llama_zendnn.sh fills it."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

FOLDER = Path(sys.argv[1])
# With Q8_0, rounding alone moves the perplexity of 4 windows by 0.3%, so it takes 32 to tell 0.5%.
TEXT, WINDOWS = FOLDER / "llama.cpp/tools/server/README.md", "32"
FORMATS = ["f32", "bf16", "q8_0"]
BUILDS, PAIRS = ["without", "with"], 10
THREADS = str(len(os.sched_getaffinity(0)))


def run(build, program, *arguments, may_fail=False, **variables):
    """The program's output, its log, and its peak memory in MiB."""
    variables |= {"LD_LIBRARY_PATH": str(FOLDER / build / "bin")}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        command = [FOLDER / "with/bin" / program, *arguments]
        child = subprocess.Popen(command, env=os.environ | variables, stdout=output, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0), log.seek(0)
        output, log = output.read(), log.read()
    assert status == 0 or (may_fail and os.WIFEXITED(status)), output[-2000:] + log[-2000:]
    return output, log, usage.ru_maxrss / 1024


def failed_tests(build):
    arguments = ["-b", "ZenDNN", "-o", "MUL_MAT,MUL_MAT_ID", "-p", "type_b=f32"]
    output, _, _ = run(
        build, "test-backend-ops", *arguments, may_fail=True, GGML_ZENDNN_ADAPTIVE_FALLBACK="0"
    )
    passed, total = map(int, re.search(r"(\d+)/(\d+) tests passed", output).groups())
    failed = re.findall(r"(MUL_MAT\w*\(.*\)): \S*FAIL", output)
    print(f"test-backend-ops, {build}: {passed} of {total} pass")
    assert passed >= 450 and passed + len(failed) == total
    return failed


def perplexity(build, model):
    arguments = ["-m", model, "-f", TEXT, "-c", "512", "--chunks", WINDOWS, "-t", THREADS]
    output, log, _ = run(build, "llama-perplexity", *arguments, ZENDNNL_ENABLE_PROFILER="1")
    kernels = set(re.findall(r"LOWOHA matmul_direct: .* kernel=([^,]+)", log))
    assert bool(kernels) == (build == "with"), kernels
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", output + log)[1]), kernels


def prompt_speed(build, model):
    """Tokens a second, and the peak memory."""
    arguments = ["-m", model, "-p", "512", "-n", "0", "-r", "2", "-t", THREADS, "-o", "json"]
    output, _, memory = run(build, "llama-bench", *arguments)
    return max(json.loads(output)[0]["samples_ts"]), memory


def compare_speeds(model):
    """The machine's speed drifts, so gains are taken within pairs of runs. The builds take turns to go first."""
    orders = [(-1) ** pair for pair in range(PAIRS)]
    pairs = [[prompt_speed(build, model) for build in BUILDS[::order]][::order] for order in orders]
    gains = [fast / slow for (slow, _), (fast, _) in pairs]
    (slow, small), (fast, large) = (map(median, zip(*runs)) for runs in zip(*pairs))
    spread = f"{median(gains):.2f}x ({min(gains):.2f} to {max(gains):.2f})"
    assert large <= 1.1 * small, (model, small, large)
    return f"{slow:.0f} | {fast:.0f} | {spread} | {small:.0f} | {large:.0f}"


assert not failed_tests("control")
for case in failed_tests("with"):
    is_batch = "bs=[1,1],nr=[1,1]" not in case
    assert case.startswith("MUL_MAT(type_a=q8_0,") and is_batch, case

print(
    "| Weights | Perplexity without | with | Tokens/s without | with | gain | Peak MiB without | with | Kernels |"
)
for name in FORMATS:
    model = FOLDER / f"{name}.gguf"
    (theirs, _), (ours, kernels) = (perplexity(build, model) for build in BUILDS)
    print(f"| {name} | {theirs} | {ours} | {compare_speeds(model)} | {' '.join(sorted(kernels))} |")
    assert abs(ours / theirs - 1) <= 0.005
