"""Runs llama.cpp with and without its ZenDNN back end: `llama_cpp.py FOLDER`, as .ci/slow.d/llama.sh fills it."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(sys.argv[1])
TEXT = Path(__file__).parents[2] / "LICENSE"
FORMATS = ["f32", "bf16", "q8_0"]
BUILDS = ["without", "with"]
THREADS = str(len(os.sched_getaffinity(0)))


def run(build, program, *arguments, **variables):
    """The program's output, its log, and its peak memory in MiB."""
    variables |= {"LD_LIBRARY_PATH": str(FOLDER / build / "bin")}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        command = [FOLDER / "with/bin" / program, *arguments]
        child = subprocess.Popen(command, env=os.environ | variables, stdout=output, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0), log.seek(0)
        output, log = output.read(), log.read()
    assert status == 0, output[-2000:] + log[-2000:]
    return output, log, usage.ru_maxrss / 1024


def back_end_tests():
    arguments = ["-b", "ZenDNN", "-o", "MUL_MAT,MUL_MAT_ID", "-p", "type_b=f32"]
    output, _, _ = run("with", "test-backend-ops", *arguments, GGML_ZENDNN_ADAPTIVE_FALLBACK="0")
    passed, total = map(int, re.search(r"(\d+)/(\d+) tests passed", output).groups())
    print(f"test-backend-ops: {passed} of {total} pass")
    assert passed == total >= 450


def perplexity(build, model):
    arguments = ["-m", model, "-f", TEXT, "-c", "512", "-t", THREADS]
    output, log, _ = run(build, "llama-perplexity", *arguments, ZENDNNL_ENABLE_PROFILER="1")
    kernels = set(re.findall(r"LOWOHA matmul_direct: .* kernel=([^,]+)", log))
    assert bool(kernels) == (build == "with"), kernels
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", output + log)[1]), kernels


def prompt_speeds(model):
    """For each build, the best tokens a second and the peak memory. The builds take turns."""
    runs = {build: [] for build in BUILDS}
    for build in BUILDS * 3:
        arguments = ["-m", model, "-p", "512", "-n", "0", "-r", "3", "-t", THREADS, "-o", "json"]
        output, _, memory = run(build, "llama-bench", *arguments)
        runs[build].append((max(json.loads(output)[0]["samples_ts"]), memory))
    return [max(runs[build]) for build in BUILDS]


back_end_tests()
print(
    "| Weights | Perplexity without | with | Tokens/s without | with | gain | Peak MiB without | with | Kernels |"
)
for name in FORMATS:
    model = FOLDER / f"{name}.gguf"
    (theirs, _), (ours, kernels) = (perplexity(build, model) for build in BUILDS)
    (slow, small), (fast, large) = prompt_speeds(model)
    speeds = f"{slow:.0f} | {fast:.0f} | {fast / slow:.2f}x"
    print(
        f"| {name} | {theirs} | {ours} | {speeds} | {small:.0f} | {large:.0f} | {' '.join(sorted(kernels))} |"
    )
    assert abs(ours / theirs - 1) <= 0.005
