"""Quantising a model's linear layers, and measuring what that costs."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from . import rounding
from .check import relative_error
from .layers import Linear, TransposedLinear
from .quantized_weight import QuantizedWeight, State, install, owners
from .report import Report

# A layer with fewer inputs or outputs, such as a classifier, saves nothing and loses much.
LEAST_SIZE = 32
# The text that a model writes for itself, as sequences and tokens: to guide the rounding, and to measure it.
CALIBRATION_TEXT, TEST_TEXT = (32, 64), (4, 32)


def quantize(
    model: nn.Module,
    weights: Literal["int8", "int4"],
    quantize_activations: bool,
    example_inputs: Any,
    report: Report,
) -> None:
    layers = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, Linear)
        and type(module.weight) is nn.Parameter
        and min(module.weight.shape) >= LEAST_SIZE
    }
    if not layers and any(isinstance(weight, QuantizedWeight) for weight in model.parameters()):
        raise ValueError("invalid model: expected layers of floats to quantise, found them quantised already")
    test = example_inputs if example_inputs is not None else _own_text(model, TEST_TEXT, seed=0)
    expected = None if test is None else _first_output(model, test)
    samples = {}
    if weights == "int4":
        calibration = (
            example_inputs if example_inputs is not None else _own_text(model, CALIBRATION_TEXT, seed=1)
        )
        samples = {} if calibration is None else _inputs_of(layers, model, calibration)

    # Nothing is replaced until all are rounded, so a failure leaves the floats.
    places, head = owners(model), getattr(model, "get_output_embeddings", lambda: None)()
    states: dict[int, State] = {}
    for name, layer in layers.items():
        if id(layer.weight) in states:
            continue
        weight, inputs = layer.plain(layer.weight.detach()), samples.pop(name, None)
        # The logits have no later layer to average their errors out.
        is_int4 = (
            weights == "int4"
            and layer is not head
            and len(places[id(layer.weight)]) == 1
            and weight.shape[1] % 2 == 0
        )
        packed = (
            rounding.to_int4(weight, inputs and torch.cat(inputs)) if is_int4 else rounding.to_int8(weight)
        )
        quantizer = rounding.to_int4 if is_int4 else rounding.to_int8
        group = rounding.GROUP if quantize_activations else None
        states[id(layer.weight)] = State(packed, quantizer, group, isinstance(layer, TransposedLinear))
        report.weight_errors[name] = relative_error(packed.dequantize(), weight)
    for key, state in states.items():
        install(state, places[key])
    if expected is not None:
        report.error = relative_error(_first_output(model, test), expected)


def quantize_activations_of(model: nn.Module) -> None:
    """For weights that came quantised. Those in act-order have no groups that the activations could share."""
    for weight in model.parameters():
        if isinstance(weight, QuantizedWeight):
            packed = weight.state.packed
            weight.state.activation_group = packed.shape[-1] if packed.is_act_order else packed.group_size


def _own_text(model: nn.Module, shape: tuple[int, int], seed: int) -> dict[str, Any] | None:
    """Tokens that a decoder samples from itself. For an encoder they are random, and other models have none."""
    config: Any = getattr(model, "config", None)
    if getattr(model, "main_input_name", None) != "input_ids" or not hasattr(config, "vocab_size"):
        return None
    generator, (sequences, tokens) = torch.Generator().manual_seed(seed), shape
    tokens = min(tokens, getattr(config, "max_position_embeddings", 2 * tokens) // 2)
    ids = torch.randint(config.vocab_size, (sequences, tokens), generator=generator)
    if getattr(config, "is_encoder_decoder", False):
        return {"input_ids": ids, "decoder_input_ids": ids}
    if model.can_generate():
        # The model's own settings may ask for beams or penalties, and `generate` draws from the global generator.
        options = {
            "do_sample": True,
            "num_beams": 1,
            "top_k": 0,
            "top_p": 1.0,
            "temperature": 1.0,
            "pad_token_id": 0,
        }
        with torch.random.fork_rng(devices=[]):
            torch.random.default_generator.manual_seed(seed)
            first = ids[:, :1]
            lengths = {"min_new_tokens": tokens - 1, "max_new_tokens": tokens - 1}
            ids = model.generate(first, attention_mask=torch.ones_like(first), **lengths, **options)
    return {"input_ids": ids}


def _first_output(model: nn.Module, inputs: Any) -> torch.Tensor | None:
    if isinstance(inputs, Mapping):
        output = model(**inputs)
    else:
        output = model(*inputs) if isinstance(inputs, tuple | list) else model(inputs)
    tensors = (one for one in tree_leaves(output) if isinstance(one, torch.Tensor))
    return next((one for one in tensors if one.is_floating_point() and one.ndim > 0), None)


def _inputs_of(layers: dict[str, Linear], model: nn.Module, inputs: Any) -> dict[str, list[torch.Tensor]]:
    """What each layer is given, as [tokens, inputs]."""
    samples: dict[str, list[torch.Tensor]] = {}

    def keep(name: str) -> Any:
        return lambda _, args: samples.setdefault(name, []).extend(
            x.reshape(-1, x.shape[-1]) for x in args[:1]
        )

    hooks = [layer.register_forward_pre_hook(keep(name)) for name, layer in layers.items()]
    try:
        _first_output(model, inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return samples
