"""llama.cpp's own programs, unchanged, with the plug-in."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness.driver import PLUGIN, PRELOADED, WITH_PLUGIN, Build
from harness.models import REAL, quantized, real_model, tensor_types

NATIVE, SOURCES = Build.named("native").programs, Path(os.environ["LLAMA_SOURCES"])
LOGGING = PRELOADED | {"ZENDNNL_ENABLE_PROFILER": "1"}
PROMPTS = ["The capital of France is", "def fibonacci(n):", "Once upon a time, " * 20, "One, two, three,"]


def output(*command, variables):
    done = subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    text = done.stdout.decode(errors="replace")
    assert done.returncode == 0, text[-2000:]
    return text


@contextmanager
def serving(log, *command, variables):
    """Runs a server on a free port of loopback, which it yields."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=os.environ | variables, stdout=file, stderr=file) as server,
    ):
        try:
            while True:
                assert server.poll() is None, log.read_text()[-2000:]
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def complete(port, prompt):
    body = {"prompt": prompt, "n_predict": 24, "temperature": 0, "cache_prompt": False, "return_tokens": True}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode())
    while True:
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=120
            ) as answer:
                return json.load(answer)["tokens"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, "anything but that the model is still loading"
            time.sleep(0.1)


def test_its_tests_of_back_ends_pass(tmp_path):
    """They compare us with ggml's reference code. A case counts as accepted if a step was logged during it."""
    with (tmp_path / "log").open("w") as log:
        command = [NATIVE / "test-backend-ops", "-b", "zendnnl"]
        done = subprocess.run(command, env=os.environ | LOGGING, stdout=log, stderr=log, check=False)
    text = (tmp_path / "log").read_text(errors="replace")
    assert done.returncode == 0, "\n".join(re.findall(".*FAIL.*", text)) or text[-2000:]
    cases, accepted, has_step = Counter(), Counter(), False
    for line in text.splitlines():
        has_step |= line.startswith("[PROF")
        if case := re.match(r" +(\w+)\(.*OK", line):
            cases[case[1]] += 1
            accepted[case[1]] += has_step
            has_step = False
    print(
        f"{cases.total()} pass. Accepted:",
        ", ".join(f"{op} {count} of {cases[op]}" for op, count in (+accepted).items()),
    )
    assert all(accepted[op] > cases[op] / 2 for op in ("MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT"))


@pytest.mark.parametrize("kind", ["q4_k_m", "q4_0", "q8_0", "bf16"])
@pytest.mark.parametrize("name", REAL)
def test_perplexity_is_within_half_a_percent(name, kind, tmp_path):
    model, text = quantized(real_model(name), kind), tmp_path / "text"
    pages = [SOURCES / "tools/server/README.md", *sorted(SOURCES.glob("docs/**/*.md"))]
    text.write_bytes(b"".join(page.read_bytes() for page in pages))
    # Rounding alone moves the perplexity of 4 windows by 0.3%, so it takes 32 to tell 0.5%. GPT-2's K-quants need more:
    # over 32, stock differs from itself by 0.6% with and without repacking.
    windows = "128" if (name, kind) == ("gpt2", "q4_k_m") else "32"
    command = [
        NATIVE / "llama-perplexity",
        "-m",
        model,
        "-f",
        text,
        "-c",
        "512",
        "--chunks",
        windows,
        "-t",
        "2",
    ]
    logs = [output(*command, variables=variables) for variables in ({}, LOGGING)]
    theirs, ours = (float(re.search(r"Final estimate: PPL = ([\d.]+)", log)[1]) for log in logs)
    print(f"| {name} | {kind} | {tensor_types(model)} | {theirs} | {ours} | {ours / theirs - 1:+.2%} |")
    assert "kernel=" in logs[1]
    assert abs(ours / theirs - 1) <= 0.005


@pytest.mark.parametrize("build_name", ["native", "conda"])
def test_the_server_answers_concurrent_requests(build_name, tmp_path):
    # Without rounding, no near tie between two tokens falls the other way in another batch.
    model = quantized(real_model("smollm2"), "f32")
    settings = ["-t", "2", "-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    command = [Build.named(build_name).programs / "llama-server", "-m", model, *settings]
    with serving(tmp_path / "stock", *command, variables={}) as port:
        expected = [complete(port, prompt) for prompt in PROMPTS]
    with serving(tmp_path / "ours", *command, variables=LOGGING) as port, ThreadPoolExecutor(4) as clients:
        assert list(clients.map(lambda prompt: complete(port, prompt), PROMPTS)) == expected
    assert re.search(r"MUL_MAT result_output \(f32 \S+ f32 576x[234]\)", (tmp_path / "ours").read_text())


def test_the_variable_alone_serves_a_server_that_loads_its_cpu_back_end(tmp_path):
    """llama.cpp's own releases are built so."""
    modular = Build.named("modular").programs
    for file in NATIVE / "llama-server", modular / "libggml-cpu.so":
        shutil.copy(file, tmp_path)
    variables = WITH_PLUGIN | {"LD_LIBRARY_PATH": f"{modular}:{NATIVE}", "ZENDNNL_ENABLE_PROFILER": "1"}
    model = quantized(real_model("smollm2"), "q8_0")
    with serving(tmp_path / "log", tmp_path / "llama-server", "-m", model, variables=variables) as port:
        assert complete(port, PROMPTS[0])
    assert "kernel=" in (tmp_path / "log").read_text()


def test_two_rpc_servers_give_the_local_tokens(tmp_path):
    server = [NATIVE / "llama-server", "-m", quantized(real_model("smollm2"), "q4_k_m"), "-t", "1"]
    with serving(tmp_path / "local", *server, variables=PRELOADED) as port:
        expected = [complete(port, prompt) for prompt in PROMPTS]
    worker = [NATIVE / "ggml-rpc-server", "-t", "1"]
    with (
        serving(tmp_path / "first", *worker, variables=LOGGING) as first,
        serving(tmp_path / "second", *worker, variables=LOGGING) as second,
        serving(
            tmp_path / "client",
            *server,
            "--rpc",
            f"127.0.0.1:{first},127.0.0.1:{second}",
            variables=PRELOADED,
        ) as port,
    ):
        assert [complete(port, prompt) for prompt in PROMPTS] == expected
    for name in "first", "second":
        assert all(op in (tmp_path / name).read_text() for op in ("MUL_MAT", "FLASH_ATTN_EXT"))


def test_llama_cpp_python_loads_it_as_the_manual_says():
    manual = (Path(__file__).parents[3] / "docs/llama.md").read_text()
    program = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    program = program.replace("PREFIX/zendnnl/lib/libggml-zendnnl.so", str(PLUGIN))
    program = program.replace("model.gguf", str(quantized(real_model("smollm2"), "q8_0")))
    program += f"print(model({PROMPTS[0]!r}, max_tokens=2, temperature=0))"
    variables = {
        "PYTHONPATH": str(SOURCES.parent),
        "LLAMA_CPP_LIB_PATH": str(NATIVE),
        "ZENDNNL_ENABLE_PROFILER": "1",
    }
    text = output(sys.executable, "-B", "-c", program, variables=variables)
    assert " Paris" in text and "kernel=" in text
