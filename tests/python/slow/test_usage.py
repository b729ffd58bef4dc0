"""Real models in the libraries and the programs that people run them in."""

import copy
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from support import error, torch_multiply_adds

import zendnnl

ROOT = Path(__file__).parents[3]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def output_of(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("task", "name", "inputs", "options"),
    [
        (
            "text-classification",
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            ["Dull.", "A joy to the end."],
            {"batch_size": 2},
        ),
        ("token-classification", "dslim/bert-base-NER", "Ada Lovelace lived in London.", {}),
        ("text-generation", SMOLLM, "The capital of France is", {"max_new_tokens": 10, "do_sample": False}),
        ("text-generation", SMOLLM, "Rain is", {"max_new_tokens": 8, "do_sample": False, "num_beams": 3}),
    ],
)
def test_a_pipeline_gives_the_same_answers(task, name, inputs, options):
    pipeline = transformers.pipeline(task, name, dtype=torch.float32, device="cpu")
    expected, before = pipeline(inputs, **options), torch_multiply_adds(lambda: pipeline(inputs, **options))
    zendnnl.optimize(pipeline.model)
    for actual, one in zip(pipeline(inputs, **options), expected, strict=True):
        assert actual == one | ({"score": pytest.approx(one["score"], rel=1e-4)} if "score" in one else {})
    assert torch_multiply_adds(lambda: pipeline(inputs, **options)) < before / 100


def test_sentence_transformers_encodes_saves_and_loads(tmp_path):
    sentences = ["A cat sleeps.", "A kitten naps on the warm stones of the yard.", "Rates rose."]
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    expected = model.encode(sentences)
    model = zendnnl.optimize(model)
    assert list(zendnnl.report(model).replaced.values()).count("block") == 6
    model.save(str(tmp_path))
    for one in model, SentenceTransformer(str(tmp_path), device="cpu"):
        np.testing.assert_allclose(one.encode(sentences), expected, atol=1e-5)


# Plain rounding gives 0.12 for int8 with a scale for each channel, and 0.45 for int4.
@pytest.mark.parametrize(("weights", "bound"), [("int8", 0.05), ("int4", 0.3)])
def test_a_quantized_model_is_close_on_text_that_it_has_not_seen(weights, bound):
    eager = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    ids = tokenizer((ROOT / "LICENSE").read_text(), return_tensors="pt").input_ids[:, :512]
    model = zendnnl.optimize(copy.deepcopy(eager), weights)
    actual, expected = model(ids, labels=ids), eager(ids, labels=ids)
    ours, reported = error(actual.logits, expected.logits), zendnnl.report(model).error
    print(f"{weights}: error {ours:.3f}, reported {reported:.3f}")
    print(f"perplexity {actual.loss.exp():.2f}, against {expected.loss.exp():.2f} in f32")
    assert 0 < ours < bound and 0 < reported < bound


def test_the_example_on_two_processes_gives_the_tokens_of_eager_pytorch():
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    prompt = "Why is the sky blue?"
    printed = output_of(*launcher, ROOT / "examples/python/tensor_parallel.py", prompt, "--dtype=float32")
    eager = transformers.pipeline("text-generation", SMOLLM, dtype=torch.float32, device="cpu")
    chat = eager([{"role": "user", "content": prompt}], max_new_tokens=64, do_sample=False)
    assert printed.strip() == chat[0]["generated_text"][-1]["content"].strip() != ""


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_code_of_a_page_runs_in_order(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert "Paris" in output_of("-c", "\n".join(blocks))
