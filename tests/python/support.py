"""Small random models, and measuring what is left to PyTorch."""

import math
import subprocess
import sys
import textwrap

import torch
import transformers

SIZES = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0, "eos_token_id": None}
CONFIGS = {
    "bert": SIZES,
    "camembert": SIZES,
    "distilbert": {"vocab_size": 128, "dim": 64, "hidden_dim": 96, "n_layers": 2, "n_heads": 4},
    "electra": SIZES,
    "ernie": SIZES,
    "roberta": SIZES,
    "xlm-roberta": SIZES,
    "llama": DECODER | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "mistral": DECODER | {"sliding_window": 5},
    "qwen2": DECODER,
    "qwen3": DECODER,
    "gemma3_text": DECODER | {"sliding_window": 5},
    "gpt2": {
        "vocab_size": 128,
        "n_embd": 64,
        "n_layer": 2,
        "n_head": 4,
        "bos_token_id": 0,
        "eos_token_id": None,
    },
}
DECODERS = ["llama", "mistral", "qwen2", "qwen3", "gemma3_text", "gpt2"]


def random_model(family, dtype=torch.float32, **changes):
    """No weight keeps its usual one or zero, which would hide a fault."""
    config = transformers.AutoConfig.for_model(family, **CONFIGS[family] | changes)
    model = (transformers.AutoModelForCausalLM if family in DECODERS else transformers.AutoModel).from_config(
        config
    )
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1
    return model.to(dtype).eval()


def padded_batch(tokens=9):
    mask = torch.ones(3, tokens, dtype=torch.long)
    mask[1, :4] = mask[2, :1] = 0
    return {"input_ids": torch.randint(3, 128, mask.shape), "attention_mask": mask}


def error(actual, expected):
    expected = expected.detach().double()
    return float((actual.detach().double() - expected).norm() / expected.norm())


def torch_multiply_adds(run):
    """Those of the matmuls, attentions and convolutions that PyTorch itself computes in a call."""
    with torch.profiler.profile(record_shapes=True) as profile:
        run()
    return sum(
        _multiply_adds(event.name.removeprefix("aten::"), event.input_shapes, event.concrete_inputs)
        for event in profile.events()
    )


def _multiply_adds(name, shapes, values):
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        a, b = shapes[:2] if name in ("mm", "bmm") else shapes[1:3]
        return math.prod(a) * b[-1]
    if name == "_scaled_dot_product_flash_attention_for_cpu":
        query, key, value = shapes[:3]
        return math.prod(query[:3]) * key[2] * (key[3] + value[3])
    if name == "convolution":
        (batch, _, *sides), weight = shapes[:2]
        return batch * math.prod(weight) * math.prod(sides) // math.prod(values[3])
    return 0


def run_python(code, **environment):
    """What a new interpreter prints. It must end well, and write nothing to its standard error."""
    command = ["env", *(f"{name}={value}" for name, value in environment.items()), sys.executable]
    done = subprocess.run(
        [*command, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=300, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
