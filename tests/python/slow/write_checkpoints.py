"""Writes a small Llama in each format, with that format's own package: `write_checkpoints.py FOLDER`.

Beside each is the same model in floats.
"""

import json
import sys
from pathlib import Path

import checkpoint_cases as cases
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.lifecycle.forward import fake_quantize
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import save_file
from support import random_model

NAMES = {"weights": "qweight", "zero_points": "qzeros", "scales": "scales", "group_indices": "g_idx"}


def llama():
    sizes = {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64}
    model = random_model("llama", **sizes)
    model.generation_config.repetition_penalty = 1.25
    layers = model.model.named_modules(prefix="model")
    return model, {name: layer for name, layer in layers if isinstance(layer, torch.nn.Linear)}


def by_layers(folder, writer, form, settings):
    """These packages need a GPU to write a whole model, so only the layers are theirs."""
    (model, layers), tensors = llama(), {}
    for name, linear in layers.items():
        size = settings["group_size"] if settings["group_size"] > 0 else linear.in_features
        shape = linear.in_features, linear.out_features, size
        layer = cases.Layer(settings["bits"], settings["sym"], settings["desc_act"], *shape)
        parts, weights = next((parts, weights) for one, parts, weights in writer(layer) if one == form)
        tensors |= {f"{name}.{NAMES[key]}": value.contiguous() for key, value in parts.items()}
        linear.weight.data = weights.float().contiguous()
    model.save_pretrained(folder / "floats")

    kept = {
        key: value for key, value in model.named_parameters() if key.removesuffix(".weight") not in layers
    }
    model.config.quantization_config = settings
    model.config.save_pretrained(folder / "quantized")
    model.generation_config.save_pretrained(folder / "quantized")
    files = {"model-00001-of-00002.safetensors": kept, "model-00002-of-00002.safetensors": tensors}
    for file, contents in files.items():
        save_file(contents, folder / "quantized" / file)
    index = {"weight_map": {key: file for file, contents in files.items() for key in contents}}
    (folder / "quantized/model.safetensors.index.json").write_text(json.dumps(index))


def by_compressed_tensors(folder, preset):
    (model, layers), (floats, _) = llama(), llama()
    scheme = preset_name_to_scheme(preset, ["Linear"])
    apply_quantization_config(model, QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head"]))
    floats.load_state_dict(model.state_dict(), strict=False)
    for name, layer in layers.items():
        rows, cols = layer.weight_scale.shape if layer.weight_scale.ndim == 2 else (1, 1)
        blocks = layer.weight.reshape(rows, -1, cols, layer.in_features // cols)
        scale, zero_point = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), scheme.weights)
        layer.weight_scale.copy_(scale.view_as(layer.weight_scale))
        layer.weight_zero_point.copy_(zero_point.view_as(layer.weight_scale))
        tables = layer.weight_scale, layer.weight_zero_point
        floats.get_submodule(name).weight.copy_(fake_quantize(layer.weight, *tables, scheme.weights))
    floats.save_pretrained(folder / "floats")
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder / "quantized")
    compressor.update_config(folder / "quantized")


@torch.no_grad()
def main():
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    # As in a trained model, so that the activations stay in range.
    cases.random_scales = lambda shape: torch.empty(shape).uniform_(0.001, 0.003)
    gptq = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
    for name, writer, form, changes in [
        ("gptq", cases.by_auto_gptq, "gptq", {}),
        ("gptq-act-order", cases.by_gptqmodel, "gptq", {"sym": False, "desc_act": True, "group_size": 32}),
        (
            "gptq-v2",
            cases.by_gptqmodel,
            "gptq_v2",
            {"bits": 8, "group_size": -1, "checkpoint_format": "gptq_v2"},
        ),
        ("awq", cases.by_autoawq, "awq", {"quant_method": "awq", "sym": False, "version": "GEMM"}),
    ]:
        by_layers(folder / name, writer, form, gptq | changes)
    for preset in "W4A16", "W4A16_ASYM", "W8A16", "W8A8", "FP8", "FP8_BLOCK":
        by_compressed_tensors(folder / preset, preset)


if __name__ == "__main__":
    main()
