"""Compares the model examples with transformers: `pytorch_models.py PROGRAMS MODELS`, which are folders."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForImageClassification,
    AutoTokenizer,
    ConvNextImageProcessorPil,
    PreTrainedTokenizerFast,
)

PROGRAMS, MODELS = map(Path, sys.argv[1:])
TEXT = Path(__file__).parents[2] / "LICENSE"
WINDOW = 512

SENTENCES = ["A cat sits on the mat.", "Ein Bär, 熊 and an émigré!", "", TEXT.read_text()] + [
    f"Sentence number {i} " + "goes on and on " * i for i in range(20)
]
PROMPTS = [
    "Why is the sky blue?",
    "Write a Python function that reverses a list.",
    "Tell me a story about a fox.",
]


def run(program, folder, *arguments):
    command = [PROGRAMS / program, f"--model={folder}", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def report(what, error, bound):
    print(f"{what}: off by {error:.1e}, of {bound:.0e} allowed")
    assert error <= bound


def embed(folder):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    batch = tokenizer(SENTENCES, padding=True, truncation=True, max_length=256, return_tensors="pt")
    sums = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
    ours = torch.tensor(
        [json.loads(line) for line in run("embed", folder, "--vectors", *SENTENCES).splitlines()]
    )
    report("embeddings", (ours - torch.nn.functional.normalize(sums)).abs().max(), 1e-4)


def classify(folder):
    processor = ConvNextImageProcessorPil.from_pretrained(folder)
    model = AutoModelForImageClassification.from_pretrained(folder)
    # A shorter side of 256 needs no resizing, in which image libraries differ.
    for seed, size in enumerate([(256, 256), (340, 256), (256, 400)]):
        blobs = np.random.default_rng(seed).integers(256, size=(8 << seed, 8 << seed, 3), dtype=np.uint8)
        image = Image.fromarray(blobs).resize(size)
        with tempfile.NamedTemporaryFile(suffix=".png") as file:
            image.save(file.name)
            ours = torch.tensor(json.loads(run("classify", folder, file.name, "--logits")))
        theirs = model(**processor(image, return_tensors="pt")).logits[0]
        report(f"logits of a {size} image", (ours - theirs).abs().max(), 1e-3)


def generate(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for prompt in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        theirs = model.generate(**inputs, max_new_tokens=32, do_sample=False)[
            0, inputs["input_ids"].shape[1] :
        ]
        ours = list(
            map(int, run("generate", folder, prompt, "--weights=f32", "--tokens=32", "--ids").split())
        )
        assert len(ours) == 32 and ours == theirs.tolist(), (ours, theirs)
        print(f"the same 32 tokens for {prompt!r}")

    # The class that AutoTokenizer picks leaves out the file's rule for digits.
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    windows = tokenizer(TEXT.read_text(), return_tensors="pt")["input_ids"].split(WINDOW, 1)
    losses = [(model(window, labels=window).loss.item(), window.shape[1] - 1) for window in windows]
    theirs = math.exp(np.average([loss for loss, _ in losses], weights=[count for _, count in losses]))
    print(f"perplexity on {sum(window.shape[1] for window in windows)} tokens in transformers: {theirs:.4f}")
    # How far each format may raise it.
    for weights, bound in [("f32", 1e-4), ("bf16", 1e-4), ("all-bf16", 1e-2), ("int8", 5e-2), ("int4", 1.0)]:
        ours = float(run("generate", folder, f"--weights={weights}", f"--perplexity={TEXT}"))
        report(f"perplexity with {weights} is {ours:.4f}, which as a ratio is", abs(ours / theirs - 1), bound)


def serve(folder):
    """In a batch of 3, later prompts reuse pages. One joins mid-way, where an answer ends early."""
    prompts = ["What is 2 + 2?", *PROMPTS, "Say hello.", "Sum this up: " + TEXT.read_text()[:1500], ""]
    for weights in "f32", "bf16", "all-bf16", "int8", "int4":
        options = [f"--weights={weights}", "--tokens=32", "--ids"]
        alone = [run("generate", folder, prompt, *options) for prompt in prompts]
        assert weights != "f32" or len({len(answer.split()) for answer in alone}) > 1, "none ends early"
        for batch in 3, len(prompts):
            together = run("generate", folder, *prompts, f"--batch={batch}", *options)
            assert together == "".join(alone), (weights, batch, together, alone)
        print(f"with {weights}, each of {len(prompts)} prompts gets the same tokens in a batch as alone")


with torch.no_grad():
    embed(MODELS / "all-MiniLM-L6-v2")
    classify(MODELS / "resnet-50")
    generate(MODELS / "SmolLM2-135M-Instruct")
    serve(MODELS / "SmolLM2-135M-Instruct")
