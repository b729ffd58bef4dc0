"""Memory that llama.cpp calls constant, and then changes: `llama_changes.py FOLDER`, as .ci/slow.d/llama_zendnn.sh fills it.

The model is random. Its heads are wide enough for the ZenDNN back end to take the product with the cache of values.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np

FOLDER = Path(sys.argv[1])
WIDTH, HEAD, KEY_HEADS, WORDS, CONTEXT = 1024, 128, 2, 8192, 1024


def write_model(name, weight_type, swapped_words=()):
    chance, path = np.random.default_rng(1), FOLDER / f"{name}.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT), writer.add_block_count(1), writer.add_layer_norm_rms_eps(1e-5)
    writer.add_embedding_length(WIDTH), writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(WIDTH // HEAD), writer.add_head_count_kv(KEY_HEADS)
    writer.add_tokenizer_model("none"), writer.add_vocab_size(WORDS)

    rows = {f"blk.0.{layer}": WIDTH for layer in ("attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down")}
    rows |= {"blk.0.attn_k": KEY_HEADS * HEAD, "blk.0.attn_v": KEY_HEADS * HEAD}
    for tensor, count in (rows | {"token_embd": WORDS, "output": WORDS}).items():
        values = chance.standard_normal((count, WIDTH), np.float32) / WIDTH**0.5
        if tensor == "output":
            values[list(swapped_words)] = values[list(swapped_words[::-1])]
        writer.add_tensor(f"{tensor}.weight", gguf.quantize(values, weight_type), raw_dtype=weight_type)
    for norm in "blk.0.attn_norm", "blk.0.ffn_norm", "output_norm":
        writer.add_tensor(f"{norm}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return path


def logits(build, v_type, tokens, chunk, *models):
    """Those of the last model, and the N and K of each product that the library computed."""
    output = FOLDER / "logits"
    command = [FOLDER / "llama_logits", v_type, str(tokens), str(chunk), output, *models]
    variables = {"LD_LIBRARY_PATH": str(FOLDER / build / "bin"), "ZENDNNL_ENABLE_PROFILER": "1"}
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    shapes = {(int(n), int(k)) for n, k in re.findall(r"matmul_direct: M=\d+, N=(\d+), K=(\d+)", done.stderr)}
    return np.fromfile(output, np.float32).reshape(tokens, WORDS), shapes


def a_second_model_gets_its_own_logits():
    words, q8_0 = [1003, 5001], gguf.GGMLQuantizationType.Q8_0
    first, second = write_model("first", q8_0), write_model("second", q8_0, words)
    expected, shapes = logits("with", "f32", 256, 256, first)
    assert (WORDS, WIDTH) in shapes
    assert not np.array_equal(*expected[:, words].T)
    expected[:, words] = expected[:, words[::-1]]
    assert np.array_equal(logits("with", "f32", 256, 256, first, second)[0], expected)
    print("ok: a second model, with two rows of output.weight changed, gets its own logits")


def a_full_context_sees_its_latest_values(v_type, tolerance):
    model = write_model("floats", gguf.GGMLQuantizationType.F32)
    (theirs, _), (ours, shapes) = (logits(build, v_type, CONTEXT, 32, model) for build in ("without", "with"))
    assert (HEAD, CONTEXT) in shapes
    error = np.abs(ours - theirs).max()
    print(f"a full context with a {v_type} cache: the logits differ by {error:.2g} at most")
    assert error <= tolerance


a_second_model_gets_its_own_logits()
# The logits are of the order of 1. With bf16, both round the probabilities to 8 bits, from sums in different orders.
a_full_context_sees_its_latest_values("f32", 1e-4)
a_full_context_sees_its_latest_values("bf16", 2e-2)
