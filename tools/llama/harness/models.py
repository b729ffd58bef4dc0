"""GGUF files, random and real. Each is made once, and quantised by llama.cpp's own program."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from .driver import Build

FOLDER = Path(os.environ["LLAMA_MODELS"])
REAL = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}


@dataclass(frozen=True)
class Shape:
    architecture: str = "llama"
    layers: int = 2
    width: int = 256
    hidden: int = 512
    heads: int = 4
    key_heads: int = 2
    head: int = 64
    words: int = 1000
    experts: int = 0
    used_experts: int = 0
    is_tied: bool = False
    seed: int = 0

    def tensors(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        yield "token_embd", (self.words, self.width)
        yield "output_norm", (self.width,)
        if not self.is_tied:
            yield "output", (self.words, self.width)
        queries, keys = self.heads * self.head, self.key_heads * self.head
        layer: dict[str, tuple[int, ...]] = {"attn_norm": (self.width,), "ffn_norm": (self.width,)}
        layer |= {"attn_q": (queries, self.width), "attn_output": (self.width, queries)}
        layer |= dict.fromkeys(["attn_k", "attn_v"], (keys, self.width))
        if self.architecture.startswith("qwen3"):
            layer |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (self.head,))
        wide, narrow = (self.hidden, self.width), (self.width, self.hidden)
        mlp = {"ffn_gate": wide, "ffn_up": wide, "ffn_down": narrow}
        if self.experts:
            layer |= {f"{name}_exps": (self.experts, *sizes) for name, sizes in mlp.items()}
            layer["ffn_gate_inp"] = (self.experts, self.width)
        else:
            layer |= mlp
        for index in range(self.layers):
            yield from ((f"blk.{index}.{name}", sizes) for name, sizes in layer.items())


LLAMA_3_8B = Shape(width=4096, hidden=14336, heads=32, key_heads=8, head=128, words=512)
QWEN3_30B_A3B = Shape(
    "qwen3moe", 1, 2048, 768, heads=32, key_heads=4, head=128, words=512, experts=128, used_experts=8
)


def cached(name: str, write: Callable[[Path], None]) -> Path:
    path = FOLDER / f"{name}.gguf"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            write(Path(folder, path.name))
            Path(folder, path.name).rename(path)
    return path


def run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_model(shape: Shape) -> Path:
    """In f32. Each matrix keeps the size of its input, so every layer matters to the logits."""

    def write(path: Path) -> None:
        chance, writer = np.random.default_rng(shape.seed), gguf.GGUFWriter(path, shape.architecture)
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(shape.words)
        writer.add_context_length(8192)
        writer.add_block_count(shape.layers)
        writer.add_embedding_length(shape.width)
        writer.add_feed_forward_length(shape.hidden)
        writer.add_head_count(shape.heads)
        writer.add_head_count_kv(shape.key_heads)
        writer.add_key_length(shape.head)
        writer.add_value_length(shape.head)
        writer.add_layer_norm_rms_eps(1e-5)
        if shape.experts:
            writer.add_expert_count(shape.experts)
            writer.add_expert_used_count(shape.used_experts)
            writer.add_expert_feed_forward_length(shape.hidden)
        for name, sizes in shape.tensors():
            values = chance.standard_normal(sizes, np.float32)
            values = 1 + values / 8 if len(sizes) == 1 else values / np.float32(sizes[-1] ** 0.5)
            writer.add_tensor(f"{name}.weight", values)
        finish(writer)

    return cached(f"{shape.architecture}-{hashlib.sha256(repr(shape).encode()).hexdigest()[:8]}", write)


def random_adapter(shape: Shape, rank: int = 8) -> Path:
    """A LoRA adapter for every matrix of a model's layers."""

    def write(path: Path) -> None:
        chance, writer = np.random.default_rng(1), gguf.GGUFWriter(path, shape.architecture)
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_float32("adapter.lora.alpha", rank)
        for name, (*stack, n, k) in (
            one for one in shape.tensors() if len(one[1]) > 1 and one[0].startswith("blk")
        ):
            writer.add_tensor(
                f"{name}.weight.lora_a", chance.standard_normal((*stack, rank, k), np.float32) / k**0.5
            )
            writer.add_tensor(
                f"{name}.weight.lora_b", chance.standard_normal((*stack, n, rank), np.float32) / rank
            )
        finish(writer)

    return cached(f"{random_model(shape).stem}-lora", write)


def real_model(name: str) -> Path:
    """In bf16, by llama.cpp's converter."""

    def write(path: Path) -> None:
        python, folder = os.environ["LLAMA_TORCH_PYTHON"], path.with_name(name)
        run(Path(__file__).parents[2] / "fetch_model", REAL[name], folder)
        # GPT-2's file has masks among its weights, which the converter refuses. Saving it again drops them.
        resave = "import sys, transformers as t; t.AutoModelForCausalLM.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[1])"
        run(python, "-c", resave, folder)
        converter = Path(os.environ["LLAMA_SOURCES"], "convert_hf_to_gguf.py")
        run(python, converter, folder, "--outtype", "bf16", "--outfile", path)

    return cached(name, write)


def quantized(model: Path, kind: str) -> Path:
    """`kind` is a mixture such as q4_k_m, or with a "!" one type for every matrix. f32 undoes a quantisation."""
    flags = ["--allow-requantize"]
    if kind.endswith("!"):
        # Not every type has a mixture of its own name.
        flags += ["--tensor-type", f"weight={kind[:-1]}", "--output-tensor-type", kind[:-1]]
    program, mixture = (
        Build.named("conda").programs / "llama-quantize",
        "q8_0" if kind.endswith("!") else kind,
    )
    return cached(
        f"{model.stem}-{kind.replace('!', '-all')}", lambda path: run(program, *flags, model, path, mixture)
    )


def tensor_types(model: Path) -> str:
    """Such as "Q4_K 12, F32 5"."""
    types = [tensor.tensor_type.name for tensor in gguf.GGUFReader(model).tensors]
    return ", ".join(
        f"{name} {types.count(name)}"
        for name in sorted(set(types), key=lambda name: (-types.count(name), name))
    )
