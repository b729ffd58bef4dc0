"""What is timed. Each workload gives its time and a result that can be checked."""

import statistics
import time
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
import transformers

BERT, SMOLLM = "google-bert/bert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "A matrix product reads each weight once for every token. With one token it therefore waits for memory, "
    "while a long prompt keeps the vector units busy. "
)


@dataclass(frozen=True)
class Forward:
    """One forward pass over a batch of tokens."""

    model: str
    shape: tuple[int, int]
    loader: str = "AutoModel"

    def load(self, dtype: torch.dtype) -> Any:
        return getattr(transformers, self.loader).from_pretrained(self.model, dtype=dtype)

    def inputs(self) -> dict[str, Any]:
        rows, cols = self.shape
        ids = transformers.AutoTokenizer.from_pretrained(self.model)(
            TEXT * (rows * cols // 16), verbose=False
        ).input_ids
        inputs = {"input_ids": torch.tensor(ids[: rows * cols]).reshape(rows, cols)}
        return inputs | {"logits_to_keep": 1} if self.loader == "AutoModelForCausalLM" else inputs

    def run(self, model: Any, inputs: dict[str, Any]) -> tuple[float, torch.Tensor]:
        start = time.perf_counter()
        output = model(**inputs)[0]
        return time.perf_counter() - start, output


@dataclass(frozen=True)
class Media(Forward):
    """One forward pass of a model for images or sound, on noise."""

    keyword: str = "pixel_values"
    size: tuple[int, ...] = (1, 3, 224, 224)

    def inputs(self) -> dict[str, Any]:
        noise = {self.keyword: torch.randn(self.size, generator=torch.Generator().manual_seed(0))}
        return noise | {"decoder_input_ids": super().inputs()["input_ids"]} if self.shape[0] else noise


@dataclass(frozen=True)
class Translation(Forward):
    def inputs(self) -> dict[str, Any]:
        ids = super().inputs()["input_ids"]
        return {"input_ids": ids, "decoder_input_ids": ids[:, :32]}


@dataclass(frozen=True)
class Token(Forward):
    """The median time from one token to the next inside `generate`, after a prompt of half the shape."""

    loader: str = "AutoModelForCausalLM"

    def run(self, model: Any, inputs: dict[str, Any]) -> tuple[float, torch.Tensor]:
        text, prompt = inputs["input_ids"], self.shape[1] // 2
        times, logits = [], []

        def follow_the_text(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Every contender then sees the same tokens, and its logits can be checked."""
            times.append(time.perf_counter())
            logits.append(scores.clone())
            scores[0, text[0, ids.shape[1]]] = torch.inf
            return scores

        options = {
            "max_new_tokens": self.shape[1] - prompt,
            "do_sample": False,
            "logits_processor": [follow_the_text],
        }
        model.generate(text[:, :prompt], attention_mask=torch.ones(1, prompt, dtype=torch.long), **options)
        return statistics.median(after - before for before, after in pairwise(times)), torch.stack(logits)


# Those with targets against compiled peers.
MAIN = {
    "bert:1x128": Forward(BERT, (1, 128)),
    "bert:8x128": Forward(BERT, (8, 128)),
    "smollm:prompt": Forward(SMOLLM, (1, 256), "AutoModelForCausalLM"),
    "smollm:token": Token(SMOLLM, (1, 48)),
}
# Those that must only be no slower than eager PyTorch.
OTHERS = {
    "minilm:1x16": Forward("sentence-transformers/all-MiniLM-L6-v2", (1, 16)),
    "gpt2:1x128": Forward("openai-community/gpt2", (1, 128)),
    "gpt2:token": Token("openai-community/gpt2", (1, 48)),
    "t5": Translation("google-t5/t5-small", (1, 128)),
    "vit": Media("google/vit-base-patch16-224", (0, 0), "AutoModelForImageClassification"),
    "resnet": Media("microsoft/resnet-50", (0, 0), "AutoModelForImageClassification"),
    "whisper": Media("openai/whisper-tiny", (1, 16), keyword="input_features", size=(1, 80, 3000)),
    "wav2vec2": Media("facebook/wav2vec2-base-960h", (0, 0), "AutoModelForCTC", "input_values", (1, 32000)),
}
WORKLOADS = MAIN | OTHERS
