"""The model examples beside ONNX Runtime, PyTorch and llama.cpp. Each run is a process, and they take turns."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from .onnx_runtime import new_session
from .report import line, milliseconds
from .work import Array

ROOT = Path(__file__).parents[3]
FOLDER, LLAMA = Path(os.environ["PEERS_MODELS"]), Path(os.environ["PEERS_NATIVE"]) / "llama"
TURNS, RUNS, ANSWER = 3, 10, 32
# Each word is one token.
TEXT = "the cat sat on a mat and watched rain fall over old town while people walked home"
WORDS = TEXT.split()


def run(*command: object, threads: int = 1) -> tuple[str, str]:
    variables = os.environ | dict.fromkeys(("ZENDNNL_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
    process = subprocess.run(
        list(map(str, command)), env=variables, capture_output=True, text=True, check=False
    )
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed: {process.stderr}")
    return process.stdout, process.stderr


def fetch(name: str) -> Path:
    folder = FOLDER / name.split("/")[1]
    run(ROOT / "tools/fetch_model", name, folder)
    return folder


def example(name: str, *arguments: object, threads: int = 1) -> tuple[str, str]:
    return run(ROOT / "bazel-bin/examples/models" / name, *arguments, threads=threads)


def timed_example(name: str, *arguments: object, threads: int) -> tuple[float, Array]:
    output, log = example(name, f"--runs={RUNS}", *arguments, threads=threads)
    return float(re.findall(r" in ([\d.]+) ms", log)[0]) / 1e3, np.array(
        [json.loads(row) for row in output.splitlines()]
    )


def fastest(call: Callable[[], Array], expected: Array) -> float:
    times = []
    for _ in range(RUNS):
        start = perf_counter()
        output = call()
        times.append(perf_counter() - start)
        np.testing.assert_allclose(output, expected, atol=1e-3 * np.abs(expected).max())
    return min(times)


def show(name: str, threads: int, peer: str, turns: list[tuple[float, float]]) -> None:
    ours, theirs = np.min(turns, axis=0)
    print(
        line(name, str(threads), milliseconds(ours), peer, milliseconds(theirs), f"{theirs / ours:.2f}x"),
        flush=True,
    )


def embed(threads: int) -> None:
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    folder = fetch("sentence-transformers/all-MiniLM-L6-v2")
    graph = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=FOLDER / "minilm-onnx")

    def turn(sentences: list[str]) -> tuple[float, float]:
        ours, vectors = timed_example("embed", f"--model={folder}", "--vectors", *sentences, threads=threads)
        inputs = dict(AutoTokenizer.from_pretrained(folder)(sentences, return_tensors="np"))
        session = new_session(graph, threads)

        def call() -> Array:
            means = session.run(None, inputs)[0].mean(1)
            return np.asarray(means / np.linalg.norm(means, axis=1, keepdims=True))

        return ours, fastest(call, vectors)

    for count, tokens in (1, 16), (8, 128):
        sentences = [" ".join((WORDS * 9)[first:][: tokens - 2]) for first in range(count)]
        show(f"`embed`, {count}x{tokens} tokens", threads, "ORT", [turn(sentences) for _ in range(TURNS)])


def classify(threads: int) -> None:
    from PIL import Image
    from transformers import AutoModelForImageClassification

    folder, photo, graph = fetch("microsoft/resnet-50"), FOLDER / "noise.png", FOLDER / "resnet-50.onnx"
    # At this size the example only crops it.
    pixels = np.random.default_rng(1).integers(0, 256, (256, 256, 3), np.uint8)
    Image.fromarray(pixels).save(photo)
    normal = (pixels[16:-16, 16:-16] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    image = np.ascontiguousarray(normal.transpose(2, 0, 1)[None], np.float32)
    if not graph.exists():
        model = AutoModelForImageClassification.from_pretrained(folder).eval()
        torch.onnx.export(model, (torch.from_numpy(image),), graph, input_names=["image"], dynamo=False)

    def turn() -> tuple[float, float]:
        ours, logits = timed_example("classify", f"--model={folder}", "--logits", photo, threads=threads)
        session = new_session(str(graph), threads)
        return ours, fastest(lambda: session.run(None, {"image": image})[0], logits)

    show("`classify`, one image", threads, "ORT", [turn() for _ in range(TURNS)])


def converted(folder: Path, name: str) -> Path:
    path, partial = FOLDER / f"smollm-{name}.gguf", FOLDER / "partial.gguf"
    if not path.exists():
        if name == "q4_0":
            run(LLAMA, converted(folder, "f32"), partial)
        else:
            script = Path(os.environ["PEERS_LLAMA"]) / "convert_hf_to_gguf.py"
            run(sys.executable, script, folder, "--outtype", name, "--outfile", partial)
        partial.rename(path)
    return path


def generate(threads: int) -> None:
    from transformers import AutoTokenizer

    folder = fetch("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompt = "Repeat this text: " + " ".join(WORDS * 14)
    chat = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True
    )
    tokens = chat["input_ids"]

    def turn(ours: str, theirs: str) -> Array:
        """The seconds for a token, by phase and then by contender."""
        arguments = [f"--model={folder}", f"--weights={ours}", f"--tokens={ANSWER}", "--ids", prompt]
        runs = [
            example("generate", *arguments, threads=threads),
            run(LLAMA, converted(folder, theirs), threads, ANSWER, *tokens, threads=threads),
        ]
        answers = [output.split() for output, _ in runs]
        # Narrower weights are rounded differently, so the answers may part.
        if len(answers[0]) != ANSWER or (ours == "f32" and answers[0] != answers[1]):
            raise AssertionError(f"the answers with {ours} differ: {answers}")
        return 1 / np.array([re.findall(r"([\d.]+) tokens/s", log) for _, log in runs], float).T

    for formats in ("f32", "f32"), ("all-bf16", "bf16"), ("int8", "q8_0"), ("int4", "q4_0"):
        turns = [turn(*formats) for _ in range(TURNS)]
        for phase, name in enumerate([f"a token of a prompt of {len(tokens)}", "a token of the answer"]):
            show(f"`generate`, {formats[0]}, {name}", threads, "llama.cpp", [times[phase] for times in turns])


def compare() -> None:
    print("\n" + line("Model", "Threads", "ms", "Peer", "ms", "Ratio") + "\n" + "|---" * 6 + "|")
    for model in embed, classify, generate:
        for threads in 1, 2:
            model(threads)
