"""`optimize` with `weights`."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from support import error, random_model
from torch import nn

import zendnnl

IDS = torch.arange(3, 123).reshape(4, 30)


def with_the_same_weights(model, family):
    eager = random_model(family)
    eager.load_state_dict(model.state_dict())
    return eager


@pytest.mark.parametrize("family", ["bert", "llama", "gpt2"])
@pytest.mark.parametrize(("weights", "bound"), [("int8", 0.007), ("int4", 0.16)])
def test_it_computes_with_the_weights_that_it_reports_and_saves(family, weights, bound, caplog, tmp_path):
    model = random_model(family)
    before, floats = model(IDS)[0], copy.deepcopy(model.state_dict())
    zendnnl.optimize(model, weights, example_inputs={"input_ids": IDS}, quantize_activations=False)
    report, saved = zendnnl.report(model), model.state_dict()
    assert (
        report.error == pytest.approx(error(model(IDS)[0], before), rel=0.01)
        and f"{report.error:.1%}" in caplog.text
    )
    assert len(report.weight_errors) > 8
    for name, reported in report.weight_errors.items():
        assert (
            0 < error(saved[f"{name}.weight"], floats[f"{name}.weight"]) == pytest.approx(reported, rel=1e-3)
        )
        assert reported < bound

    model.save_pretrained(tmp_path)
    for other in (
        type(model).from_pretrained(tmp_path),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert error(other(IDS)[0], model(IDS)[0]) < 1e-5


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_the_floats_are_freed_and_activations_in_int8_cost_little(family):
    model = random_model(family)
    floats = [weakref.ref(module.weight) for module in model.modules() if isinstance(module, nn.Linear)]
    state = torch.get_rng_state()
    zendnnl.optimize(model, "int8")
    gc.collect()
    assert all(weight() is None for weight in floats) and torch.equal(torch.get_rng_state(), state)
    assert 1e-4 < error(model(IDS)[0], with_the_same_weights(model, family)(IDS)[0]) < 0.03
    assert 0 < zendnnl.report(model).error < 0.05


def test_int4_beats_plain_rounding_and_a_sample_of_inputs_helps_further():
    layer, mixing = (
        nn.Linear(200, 64, bias=False),
        torch.randn(200, 200) * torch.logspace(0, -2, 200)[:, None],
    )
    layer.weight.normal_()
    sample, x = torch.randn(2, 1000, 200) @ mixing
    quants, scales, zero_points = zendnnl.dynamic_quantize(layer.weight, format="u4", group_size=32)
    plain = error(x @ zendnnl.dequantize(quants, scales, zero_points, format="u4", group_size=32).T, layer(x))
    searched, guided = (
        error(zendnnl.optimize(copy.deepcopy(layer), "int4", example_inputs=inputs)(x), layer(x))
        for inputs in (None, sample)
    )
    assert searched < 0.97 * plain and guided < 0.6 * plain


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_zeros_constants_and_extremes_survive_and_nan_leaves_the_floats(weights):
    layer = nn.Linear(64, 32, bias=False)
    layer.weight[0], layer.weight[1], layer.weight[2] = 0, 0.75, layer.weight[2] * 1e-12
    layer.weight[3] *= 1e12
    rounded = zendnnl.optimize(copy.deepcopy(layer), weights).state_dict()["weight"]
    assert not rounded[0].any() and all(error(rounded[row], layer.weight[row]) < 0.1 for row in (1, 2, 3))

    model = zendnnl.optimize(nn.Sequential(layer, nn.Linear(32, 32)))
    model[1].weight[0, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        zendnnl.optimize(model, weights)
    assert type(layer.weight) is nn.Parameter


def test_new_weights_are_followed_and_changes_in_place_are_refused():
    model, other = zendnnl.optimize(random_model("llama"), "int8"), random_model("llama")
    twin, before = copy.deepcopy(model), model(IDS).logits
    model.load_state_dict(other.state_dict())
    assert error(model(IDS).logits, other(IDS).logits) < 0.05 and torch.equal(twin(IDS).logits, before)
    assert model.lm_head.weight is model.model.embed_tokens.weight

    layer, x = model.model.layers[0].mlp.up_proj, torch.randn(2, 64)
    for replace in (
        lambda new: setattr(layer.weight, "data", new),
        layer.weight.data.copy_,
        lambda new: setattr(layer, "weight", nn.Parameter(new)),
    ):
        new = torch.randn(96, 64)
        replace(new)
        assert error(layer(x), x @ new.T + layer.bias) < 0.02
    assert error(model(IDS).logits, with_the_same_weights(model, "llama")(IDS).logits) < 0.05

    weight = model.lm_head.weight
    for change in [
        lambda: weight.data.add_(1),
        lambda: weight.mul_(2),
        lambda: weight.data.__setitem__(0, 0),
        lambda: weight.T[1:].zero_(),
        lambda: torch.add(weight, 1, out=weight),
        lambda: setattr(weight, "data", torch.zeros(3)),
    ]:
        with pytest.raises(RuntimeError, match="quantised"):
            change()
    with pytest.raises(RuntimeError, match="[Ii]nplace update"):
        model.state_dict()["lm_head.weight"].zero_()


def test_it_is_not_quantised_twice():
    layer = zendnnl.optimize(nn.Linear(32, 32), "int4")
    before = layer.state_dict()["weight"]
    assert torch.equal(layer.bfloat16().float().state_dict()["weight"], before)
    with pytest.raises(ValueError, match="already"):
        zendnnl.optimize(layer, "int8")


def test_a_quantized_model_converts_compiles_and_checks_its_ids():
    model = zendnnl.optimize(random_model("llama"), "int8")
    expected = model(IDS).logits
    with torch.inference_mode():
        assert torch.equal(model(IDS).logits, expected)
    with pytest.raises(IndexError):
        model(IDS + 2**32)
    assert error(torch.compile(model, backend="eager")(IDS).logits, expected) < 0.03
    assert torch.equal(model.share_memory()(IDS).logits, expected)
    assert error(model.double()(IDS).logits, expected) < 0.03
    output = model.bfloat16()(IDS).logits
    assert (
        output.dtype == torch.bfloat16
        and error(output, expected) < 0.1
        and "Quantized" in repr(model.lm_head.weight)
    )
