"""Loading quantised checkpoints without the packages that wrote them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from transformers.utils import cached_file

from .._weights import PackedWeights
from .optimize import optimize
from .quantize import quantize_activations_of
from .quantized_weight import State, install, owners

Tensors = dict[str, torch.Tensor]


def from_pretrained(
    name: str | Path,
    model_class: Any = None,
    *,
    dtype: torch.dtype | None = None,
    quantize_activations: bool = False,
    **hub_options: Any,
) -> Any:
    """Loads a GPTQ, AWQ or compressed-tensors checkpoint of safetensors, keeps its quants as they are, and optimises it.

    Args:
        name: A folder, or a model on the Hugging Face Hub.
        model_class: By default, the class of transformers that its configuration names.
        dtype: That of the activations and of the other weights. The default is the checkpoint's.
        quantize_activations: Whether the inputs of the quantised layers are rounded to int8, which is faster.
        hub_options: Such as `revision`, `token` and `cache_dir`.
    """
    config = transformers.AutoConfig.from_pretrained(name, **hub_options)
    settings = config.__dict__.pop("quantization_config", None)
    if (method := (settings or {}).get("quant_method")) not in READERS:
        raise ValueError(
            f"invalid checkpoint: expected a quant_method of {', '.join(READERS)}, found {method!r}. "
            "Load one of floats with transformers, and pass it to zendnnl.optimize"
        )
    dtype, tensors = dtype or config.dtype or torch.float32, _read_tensors(name, hub_options)

    # transformers may rename a layer, so each is given a placeholder of one element to be found by.
    packed: dict[int, PackedWeights] = {}
    for layer, parts in _take_quantized(tensors).items():
        try:
            weights = READERS[method](settings, parts)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"cannot read the layer {layer} as {method}: {error!r}") from error
        placeholder = tensors[f"{layer}.weight"] = torch.zeros(1, dtype=dtype).expand(weights.shape)
        packed[placeholder.data_ptr()] = weights

    model_class = model_class or getattr(transformers, config.architectures[0])
    if model_class.__name__.startswith("AutoModel"):
        model_class = model_class._model_mapping[type(config)]
    model, loaded = model_class.from_pretrained(
        None, config=config, state_dict=dict(tensors), dtype=dtype, output_loading_info=True
    )
    _install(model, packed, loaded["unexpected_keys"])
    if model.can_generate() and cached_file(
        name, "generation_config.json", _raise_exceptions_for_missing_entries=False, **hub_options
    ):
        model.generation_config = transformers.GenerationConfig.from_pretrained(name, **hub_options)
    optimize(model)
    if quantize_activations:
        quantize_activations_of(model)
    return model


def _read_tensors(name: str | Path, hub_options: dict[str, Any]) -> Tensors:
    index = cached_file(
        name, "model.safetensors.index.json", _raise_exceptions_for_missing_entries=False, **hub_options
    )
    files = (
        sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values()))
        if index
        else ["model.safetensors"]
    )
    return {
        key: tensor
        for file in files
        for key, tensor in load_file(cached_file(name, file, **hub_options)).items()
    }


def _take_quantized(tensors: Tensors) -> dict[str, Tensors]:
    """By layer, all the tensors but the bias of each that has scales."""
    layers: dict[str, Tensors] = {
        key.rpartition(".")[0]: {} for key in tensors if key.endswith((".qweight", ".weight_scale"))
    }
    for key in list(tensors):
        layer, _, part = key.rpartition(".")
        if layer in layers and part != "bias":
            layers[layer][part] = tensors.pop(key)
    return layers


def _install(model: Any, packed: dict[int, PackedWeights], unexpected: Any) -> None:
    places = owners(model)
    for parameter in list(model.parameters()):
        if (weights := packed.pop(parameter.data_ptr(), None)) is not None:
            install(State(weights), places[id(parameter)])
    # A class without the checkpoint's head leaves that over, and transformers says so.
    if len(packed) > sum(key.endswith(".weight") for key in unexpected):
        raise ValueError(
            f"unsupported checkpoint: {type(model).__name__} does not keep {len(packed)} of its quantised layers as they are"
        )


def _group_size(size: int | None) -> int | None:
    return size if size and size > 0 else None


def _gptq(settings: Mapping[str, Any], parts: Tensors) -> PackedWeights:
    return PackedWeights.from_checkpoint(
        settings.get("checkpoint_format") or settings.get("format") or "gptq",
        # Some layers may have other settings than the model's.
        32 * len(parts["qweight"]) // len(parts["g_idx"]) if "g_idx" in parts else settings["bits"],
        *(parts["qweight"], parts["scales"], parts["qzeros"]),
        group_size=int(parts["g_idx"].bincount().max())
        if "g_idx" in parts
        else _group_size(settings["group_size"]),
        group_indices=parts.get("g_idx"),
    )


def _awq(settings: Mapping[str, Any], parts: Tensors) -> PackedWeights:
    if (version := str(settings.get("version") or settings.get("format") or "gemm").lower()) != "gemm":
        raise ValueError(f"expected the version 'gemm', found {version!r}")
    tensors = parts["qweight"], parts["scales"], parts["qzeros"]
    return PackedWeights.from_checkpoint(
        "awq", settings["bits"], *tensors, group_size=_group_size(settings["group_size"])
    )


def _compressed_tensors(settings: Mapping[str, Any], parts: Tensors) -> PackedWeights:
    """Activations stay floats, whatever the checkpoint says of them."""
    if settings.get("transform_config") or "weight_global_scale" in parts or "bitmask" in parts:
        raise ValueError("expected plain integers or FP8, found rotations, FP4 or a sparse format")
    schemes = [group["weights"] for group in settings["config_groups"].values() if group.get("weights")]
    scales = torch.atleast_2d(parts["weight_scale"])
    zero_points = torch.atleast_2d(parts["weight_zero_point"]) if "weight_zero_point" in parts else None
    inputs = int(parts["weight_shape"][1]) if "weight_packed" in parts else parts["weight"].shape[1]
    sizes = {
        _group_size(scheme.get("group_size")) or (scheme.get("block_structure") or [None])[-1]
        for scheme in schemes
    }
    group_size = next((size for size in sizes if size and 1 < scales.shape[1] == -(-inputs // size)), None)
    if "weight_packed" not in parts:
        zero_points = None if parts["weight"].is_floating_point() else zero_points
        return PackedWeights(parts["weight"], scales=scales, zero_points=zero_points, group_size=group_size)
    words, group_indices = parts["weight_packed"], parts.get("weight_g_idx")
    if group_indices is not None and (group_indices < 0).all():
        group_indices = None
    bits = 32 * words.shape[1] // inputs
    return PackedWeights.from_checkpoint(
        "compressed-tensors",
        bits,
        words,
        scales,
        zero_points,
        group_size=group_size,
        group_indices=group_indices,
    )


READERS = {"gptq": _gptq, "awq": _awq, "compressed-tensors": _compressed_tensors}
