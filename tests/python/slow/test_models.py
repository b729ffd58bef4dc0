"""Real models of each kind, by both routes, against eager PyTorch."""

import copy
import functools
from pathlib import Path

import pytest
import torch
import transformers
from support import error, torch_multiply_adds

import zendnnl

# Over a dozen tokens, the ratio of two equally good errors in bf16 ranges from 0.8 to 1.5. So these are some hundreds.
WORDS = (Path(__file__).parents[3] / "LICENSE").read_text().split()
TEXTS = [" ".join(WORDS[:200]), " ".join(WORDS[200:300])]


def text(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))


def translation(name):
    inputs = text(name)
    return inputs | {"decoder_input_ids": inputs["input_ids"]}


def image(_):
    return {"pixel_values": torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), 224, mode="bicubic")}


def chirp(name):
    sound = torch.linspace(0, 90, 32000).square().sin() + torch.randn(32000) / 10
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return dict(extractor(sound.numpy(), sampling_rate=16000, return_tensors="pt"))


def transcription(name):
    return chirp(name) | {"decoder_input_ids": text(name)["input_ids"][:1]}


MODELS = {
    "google-bert/bert-base-uncased": ("AutoModel", text),
    "FacebookAI/roberta-base": ("AutoModel", text),
    "distilbert/distilbert-base-uncased": ("AutoModel", text),
    "sentence-transformers/all-mpnet-base-v2": ("AutoModel", text),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("AutoModelForCausalLM", text),
    "openai-community/gpt2": ("AutoModelForCausalLM", text),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", translation),
    "google/vit-base-patch16-224": ("AutoModelForImageClassification", image),
    "microsoft/resnet-50": ("AutoModelForImageClassification", image),
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", transcription),
    "facebook/wav2vec2-base-960h": ("AutoModelForCTC", chirp),
}
ROUTES = {"optimize": zendnnl.optimize, "compile": functools.partial(torch.compile, backend="zendnnl")}


class Case:
    """A model in one type, with its inputs."""

    def __init__(self, name, dtype):
        loader, make_inputs = MODELS[name]
        torch.manual_seed(0)
        self.model = getattr(transformers, loader).from_pretrained(name, dtype=dtype)
        self.inputs = {
            key: value.to(dtype) if value.is_floating_point() else value
            for key, value in make_inputs(name).items()
        }
        self.eager_output = self.run(self.model)
        self.eager_multiply_adds = torch_multiply_adds(lambda: self.run(self.model))

    def run(self, model):
        """What lies under padding means nothing."""
        output, mask = model(**self.inputs)[0], self.inputs.get("attention_mask")
        return output[mask.bool()] if mask is not None and mask.shape == output.shape[:2] else output


case = functools.lru_cache(maxsize=2)(Case)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_eager_pytorch_and_multiplies_in_zendnnl(name, dtype, route):
    exact, eager = case(name, torch.float32).eager_output, case(name, dtype)
    torch.compiler.reset()
    model = ROUTES[route](copy.deepcopy(eager.model))
    outputs = eager.run(model), eager.eager_output, exact
    if dtype is torch.bfloat16 and MODELS[name][0] == "AutoModelForCausalLM":
        # A token's logits mean the same with any constant added. In GPT-2, a few tokens' constants are half the error.
        outputs = [logits.float().log_softmax(-1) for logits in outputs]
    ours, theirs = (error(output, outputs[2]) for output in outputs[:2])
    bound = 1e-4 if dtype is torch.float32 else 1.25 * theirs
    share = 1 - torch_multiply_adds(lambda: eager.run(model)) / eager.eager_multiply_adds
    print(f"{name} {dtype} {route}: error {ours:.2g} of {bound:.2g} allowed, {share:.1%} in zendnnl")
    assert ours <= bound and share >= 0.9
