"""`from_pretrained`, on checkpoints that the formats' own packages write. They are not installed where it runs."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from support import error, torch_multiply_adds

import zendnnl

HERE = Path(__file__).parent
IDS = torch.arange(3, 43).reshape(2, 20)
FORMATS = [
    "gptq",
    "gptq-act-order",
    "gptq-v2",
    "awq",
    "W4A16",
    "W4A16_ASYM",
    "W8A16",
    "W8A8",
    "FP8",
    "FP8_BLOCK",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    path = [os.environ["CHECKPOINT_WRITERS"], HERE.parent, HERE.parents[1] / "oracles"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    subprocess.run([sys.executable, HERE / "write_checkpoints.py", folder], env=environment, check=True)
    return folder


@pytest.mark.parametrize("name", FORMATS)
def test_a_checkpoint_has_the_weights_that_its_writer_meant(folder, name):
    eager = transformers.AutoModelForCausalLM.from_pretrained(folder / name / "floats")
    model = zendnnl.from_pretrained(folder / name / "quantized")
    torch.testing.assert_close(model.state_dict(), eager.state_dict(), rtol=0, atol=1e-7)
    assert "Quantized" in repr(model.model.layers[1].mlp.down_proj.weight)
    assert model.generation_config.repetition_penalty == 1.25
    assert torch_multiply_adds(lambda: model(IDS)) < torch_multiply_adds(lambda: eager(IDS)) / 100

    expected = eager(IDS).logits
    for same in model, pickle.loads(pickle.dumps(model)):
        assert error(same(IDS).logits, expected) < 1e-4
    faster = zendnnl.from_pretrained(folder / name / "quantized", quantize_activations=True)
    assert error(faster(IDS).logits, expected) < 0.2


def test_another_class_and_type_can_be_chosen(folder):
    eager = transformers.AutoModel.from_pretrained(folder / "awq/floats")
    model = zendnnl.from_pretrained(folder / "awq/quantized", transformers.AutoModel, dtype=torch.bfloat16)
    output = model(IDS)[0]
    assert output.dtype == torch.bfloat16 and error(output, eager(IDS)[0]) < 0.03


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"version": "gemv"}, "gemv"),
        ({"bits": 3}, "bits"),
    ],
)
def test_other_formats_are_refused_by_name(folder, tmp_path, changes, message):
    shutil.copytree(folder / "awq/quantized", tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] |= changes
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=message):
        zendnnl.from_pretrained(tmp_path)
