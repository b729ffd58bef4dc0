"""`optimize`, on small random models, against the same models in eager PyTorch."""

import copy
import functools
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
import transformers
from support import CONFIGS, DECODERS, error, padded_batch, random_model, run_python, torch_multiply_adds
from torch import nn
from torch.autograd import forward_ad

import zendnnl

FUSED = [family for family in CONFIGS if family not in ("gemma3_text", "gpt2")]


def pair(family, **changes):
    eager = random_model(family, **changes)
    return eager, zendnnl.optimize(copy.deepcopy(eager))


def assert_agree(model, eager, inputs=None):
    inputs = inputs or padded_batch()
    seen = inputs["attention_mask"].bool() if "attention_mask" in inputs else ...
    assert error(model(**inputs)[0][seen], eager(**inputs)[0][seen]) < 1e-5


@pytest.fixture
def fallbacks(monkeypatch):
    """The kinds of the modules whose original code has run."""
    from zendnnl._torch.swap import Swapped

    kinds, original = [], Swapped.original
    monkeypatch.setattr(
        Swapped,
        "original",
        lambda self, *args, **kwargs: kinds.append(self.kind) or original(self, *args, **kwargs),
    )
    return kinds


@pytest.mark.parametrize("family", CONFIGS)
def test_a_model_agrees_and_leaves_no_matmul_to_pytorch(family, fallbacks):
    eager, model = pair(family)
    assert list(zendnnl.report(model).replaced.values()).count("block") == (2 if family in FUSED else 0)
    fallbacks.clear()
    for inputs in (
        padded_batch(),
        padded_batch(),
        padded_batch(30),
        {"input_ids": torch.randint(3, 128, (2, 9))},
    ):
        assert_agree(model, eager, inputs)
        assert (
            torch_multiply_adds(lambda inputs=inputs: model(**inputs))
            < torch_multiply_adds(lambda inputs=inputs: eager(**inputs)) / 100
        )
    assert not fallbacks


@pytest.mark.parametrize("family", ["bert", "qwen3", "gpt2"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits_are_as_close_to_32_as_in_eager_pytorch(family, dtype):
    eager, ids = random_model(family, dtype), torch.randint(3, 128, (4, 30))
    exact = copy.deepcopy(eager).float()(ids)[0]
    output = zendnnl.optimize(copy.deepcopy(eager))(ids)[0]
    assert output.dtype == dtype and error(output, exact) <= 1.25 * error(eager(ids)[0], exact)


@pytest.mark.parametrize("family", DECODERS)
@pytest.mark.parametrize(
    "options", [{}, {"num_beams": 3}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str
)
def test_generate_gives_the_same_tokens_and_logits(family, options, fallbacks):
    (eager, model), inputs = pair(family), padded_batch()
    options = options | {"max_new_tokens": 12, "return_dict_in_generate": True, "output_logits": True}
    fallbacks.clear()
    actual, expected = model.generate(**inputs, **options), eager.generate(**inputs, **options)
    assert torch.equal(actual.sequences, expected.sequences) and not fallbacks
    assert error(torch.stack(actual.logits), torch.stack(expected.logits)) < 1e-5


def test_a_cache_outgrows_its_room_and_can_be_copied_cropped_and_shared_with_the_original():
    (eager, model), ids = pair("llama"), torch.randint(3, 128, (1, 600))
    expected, cache = eager(ids).logits, transformers.DynamicCache(config=eager.config)

    def feed(which, cache, count):
        start = cache.get_seq_length()
        assert (
            error(
                which(ids[:, start : start + count], cache=cache).logits, expected[:, start : start + count]
            )
            < 1e-5
        )

    for which, count in [
        (model, 200),
        (model, 1),
        (model, 54),
        (model, 1),
        (model, 1),
        (eager, 3),
        (model, 290),
    ]:
        feed(which, cache, count)
    shallow = copy.copy(cache)
    shallow.layers = [copy.copy(layer) for layer in cache.layers]
    for other in copy.deepcopy(cache), shallow:
        feed(model, cache, 1)
        model(ids[:, :5], cache=other)
    feed(model, cache, 1)
    kept = cache.layers[0].keys
    before = kept.clone()
    cache.crop(-10)
    model(ids[:, :5], cache=cache)
    assert torch.equal(kept, before)
    cache.crop(-5)
    feed(model, cache, 2)
    cache.reset()
    feed(model, cache, 7)


CHANGES = {
    "load_state_dict": lambda model, other: model.load_state_dict(other),
    "assign": lambda model, other: model.load_state_dict(copy.deepcopy(other), assign=True),
    "data +=": lambda model, other: [
        weight.data.add_(other[name]) for name, weight in model.named_parameters()
    ],
    "data =": lambda model, other: [
        setattr(weight, "data", other[name].clone()) for name, weight in model.named_parameters()
    ],
    "the embedding": lambda model, _: model.get_input_embeddings().weight.mul_(2),
    "float64": lambda model, _: model.double(),
    "a hook": lambda model, _: last(model, nn.Linear).register_forward_hook(lambda _, x, y: 2 * y),
    "a pre-hook": lambda model, _: last(model, nn.Linear).register_forward_pre_hook(lambda _, x: 2 * x[0]),
    "a forward": lambda model, _: setattr(last(model, nn.Linear), "forward", lambda x: x[..., :64]),
    "a parametrization": lambda model, _: nn.utils.parametrize.register_parametrization(
        last(model, nn.Linear), "weight", nn.Tanh()
    ),
    "no bias": lambda model, _: setattr(last(model, nn.Linear), "bias", None),
    "eager attention": lambda model, _: model.set_attn_implementation("eager"),
}
OF_BLOCKS = {
    "a hook on a block": lambda model, _: model.model.layers[0].register_forward_hook(
        lambda _, x, y: y.sin()
    ),
    "a pre-hook on a block": lambda model, _: model.model.layers[1].register_forward_pre_hook(
        lambda _, x: x[0].sin()
    ),
    "an early exit": lambda model, _: setattr(model.config, "num_hidden_layers", 2),
    "fewer blocks": lambda model, _: model.model.layers.pop(2),
}


def last(model, kind):
    """In the last block."""
    return [module for name, module in model.named_modules() if isinstance(module, kind) and ".1." in name][
        -1
    ]


@pytest.mark.parametrize("family", ["bert", "llama"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_later_change_is_followed(family, change):
    (eager, model), other = pair(family), random_model(family).state_dict()
    assert_agree(model, eager)
    for one in eager, model:
        CHANGES[change](one, other)
    assert_agree(model, eager, padded_batch() | {"attention_mask": torch.ones(3, 9)})


@pytest.mark.parametrize("change", [*CHANGES, *OF_BLOCKS])
def test_a_change_between_two_tokens_is_followed(change):
    (eager, model), other = (
        pair("llama", num_hidden_layers=3),
        random_model("llama", num_hidden_layers=3).state_dict(),
    )
    ids, logits = torch.randint(3, 128, (2, 7)), []
    for one in eager, model:
        cache = one(ids[:, :3]).past_key_values
        one(ids[:, 3:4], cache=cache)
        (CHANGES | OF_BLOCKS)[change](one, other)
        logits.append(torch.cat([one(ids[:, at : at + 1], cache=cache).logits for at in (4, 5, 6)]))
    assert error(logits[1], logits[0]) < 1e-5


def test_a_token_is_one_call_and_its_hidden_states_can_still_be_had(monkeypatch):
    (eager, model), ids = pair("qwen2"), torch.randint(3, 128, (2, 1))
    plans, run = [], zendnnl._native.run_first_fit
    monkeypatch.setattr(
        zendnnl._native, "run_first_fit", lambda *arguments: plans.append(1) or run(*arguments)
    )
    assert error(model(ids).logits, eager(ids).logits) < 1e-5 and len(plans) == 1
    actual, expected = (
        torch.stack(one(ids, output_hidden_states=True).hidden_states) for one in (model, eager)
    )
    assert error(actual, expected) < 1e-5


def test_a_lora_works_beside_the_weights_and_merged_into_them(fallbacks):
    config = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    eager, model = (torch.manual_seed(1) and peft.get_peft_model(one, config).eval() for one in pair("llama"))
    assert_agree(model, eager)
    merged = model.merge_and_unload()
    fallbacks.clear()
    assert_agree(merged, eager)
    assert not fallbacks


def test_another_model_with_the_same_configuration_can_be_trained():
    ids, model = padded_batch()["input_ids"], zendnnl.optimize(random_model("llama"))
    other = type(model)(model.config)
    with torch.enable_grad():
        other(ids, labels=ids).loss.backward()
    assert other.model.layers[0].self_attn.q_proj.weight.grad.any()


def test_continuous_batching_gives_the_same_tokens():
    options = {
        "inputs": [[5, 6, 7], [9] * 40],
        "generation_config": transformers.GenerationConfig(
            max_new_tokens=6, do_sample=False, eos_token_id=-1
        ),
        "continuous_batching_config": transformers.ContinuousBatchingConfig(
            num_blocks=8, max_batch_tokens=32
        ),
    }
    expected, actual = (
        [result.generated_tokens for result in model.generate_batch(**options).values()]
        for model in pair("llama")
    )
    assert actual == expected and len(actual[1]) == 6


def test_global_hooks_nested_tensors_and_tangents_are_not_skipped():
    calls, inputs = [], padded_batch()
    with nn.modules.module.register_module_forward_hook(
        lambda module, *_: calls.append(type(module).__name__)
    ):
        for model in pair("llama"):
            model(**inputs)
    assert calls[: len(calls) // 2] == calls[len(calls) // 2 :]

    layer, x = zendnnl.optimize(nn.Linear(4, 4, bias=False)), torch.eye(4)
    assert torch.equal(layer(torch.nested.nested_tensor([x, x[:1]]))[0], layer.weight.T)
    with forward_ad.dual_level():
        assert torch.equal(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))).tangent, layer.weight.T)


def test_dropout_is_not_skipped_and_hidden_states_do_not_end_the_plans(fallbacks):
    (eager, model), inputs = pair("bert"), padded_batch()
    states = [one(**inputs, output_hidden_states=True).hidden_states for one in (model, eager)]
    assert len(states[0]) == 3 and error(*map(torch.stack, states)) < 1e-5
    fallbacks.clear()
    assert_agree(model, eager)
    assert not fallbacks
    last(model, nn.Dropout).train()
    assert not torch.equal(model(**inputs)[0], model(**inputs)[0])


@pytest.mark.parametrize("family", ["bert", "llama", "gpt2"])
def test_it_runs_with_gradients_on_but_has_none(family):
    eager, model = pair(family)
    with torch.enable_grad():
        output = model(**padded_batch())[0]
        with pytest.raises(RuntimeError, match="zendnnl is for inference"):
            output.mul_(2).sum().backward()
        assert_agree(model, eager)
    with torch.inference_mode():
        assert_agree(model, eager)


def test_it_keeps_the_same_weights_and_no_others_and_disturbs_nothing_else():
    model = random_model("llama")
    addresses, state = [weight.data_ptr() for weight in model.parameters()], torch.get_rng_state()
    assert zendnnl.optimize(zendnnl.optimize(model)) is model and isinstance(
        model, transformers.LlamaForCausalLM
    )
    assert [weight.data_ptr() for weight in model.parameters()] == addresses and torch.equal(
        torch.get_rng_state(), state
    )
    model(**padded_batch())
    weight = weakref.ref(last(model, nn.Linear).weight)
    del model
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("family", ["bert", "llama", "gpt2"])
def test_it_is_saved_pickled_and_copied(family, tmp_path, fallbacks):
    eager, model = pair(family)
    model.save_pretrained(tmp_path)
    assert "zendnnl" not in (tmp_path / "config.json").read_text()
    fallbacks.clear()
    for other in (
        type(eager).from_pretrained(tmp_path),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert_agree(other, eager)
    assert not fallbacks


def test_a_pickle_opens_in_a_new_process(tmp_path):
    (eager, model), ids = pair("gpt2"), torch.randint(128, (1, 5))
    torch.save((model, ids, eager(ids).logits), tmp_path / "model.pt")
    code = f"import torch; model, ids, logits = torch.load('{tmp_path}/model.pt', weights_only=False); print(model(ids).logits.allclose(logits, atol=1e-4))"
    assert run_python(code) == "True"


def test_threads_share_a_model():
    (eager, model), batches = pair("llama"), [padded_batch(5 + index % 4) for index in range(24)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda batch: model.generate(**batch, max_new_tokens=4), batches))
    assert all(
        torch.equal(output, eager.generate(**batch, max_new_tokens=4))
        for output, batch in zip(outputs, batches)
    )


class SquaredRMSNorm(nn.Module):
    """With its first weights, it would pass for the usual one."""

    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(8)), 1e-6

    def forward(self, x):
        return nn.functional.rms_norm(x, [8], self.weight**2, self.eps)


class DoubledLinear(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("outputs", [6, 200])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1},
        {"kernel_size": 1, "padding": 1, "stride": 2},
        {"kernel_size": (3, 2), "stride": (1, 2), "padding": (2, 1), "dilation": (2, 3)},
        {"kernel_size": 3, "groups": 2},
    ],
)
def test_a_convolution_gives_the_layout_of_eager_pytorch(options, outputs):
    x = torch.randn(2, 70, 9, 11)
    for weights_format in torch.contiguous_format, torch.channels_last:
        eager = nn.Conv2d(70, outputs, **options).to(memory_format=weights_format)
        layer = zendnnl.optimize(copy.deepcopy(eager))
        for images in x, x[:, :, 1:, ::2], x.to(memory_format=torch.channels_last):
            assert torch_multiply_adds(functools.partial(layer, images)) == 0
            torch.testing.assert_close(layer(images), eager(images), check_stride=True)


def test_pooling_and_a_convolution_of_one_axis_agree():
    x = -torch.rand(2, 3, 9, 11)
    x[0, 0, 4, 4], x[1, 1] = torch.nan, -torch.inf
    for eager, inputs in [
        (nn.MaxPool2d(3, 2, 1), [x, x.to(memory_format=torch.channels_last), x[0]]),
        (nn.MaxPool2d((2, 3)), [x, x.bfloat16()]),
        (nn.Conv1d(3, 40, 3, 2, 1, 2), [torch.randn(2, 3, 9), torch.randn(2, 3, 99)]),
    ]:
        layer = zendnnl.optimize(copy.deepcopy(eager))
        assert zendnnl.report(layer).replaced
        for one in inputs:
            torch.testing.assert_close(layer(one), eager(one), check_stride=True, equal_nan=True)


def test_what_it_does_not_understand_is_left_and_reported():
    layers = [
        nn.Conv2d(3, 4, 3, 2, 1),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.Flatten(2),
        nn.Conv1d(4, 6, 9),
    ]
    eager = nn.Sequential(
        *layers, nn.Linear(8, 8), DoubledLinear(8, 8), SquaredRMSNorm(), nn.LayerNorm([6, 8]), nn.LayerNorm(8)
    )
    model, x = zendnnl.optimize(copy.deepcopy(eager)), torch.randn(2, 3, 8, 8)
    report = zendnnl.report(model)
    assert report.replaced == {"0": "convolution", "3": "convolution", "4": "linear", "8": "norm"}
    assert (
        list(report.left) == ["6", "1", "5", "7"]
        and "differs" in report.left["6"]
        and "DoubledLinear" in str(report)
    )
    for image in x, x.to(memory_format=torch.channels_last):
        assert (
            error(model(image), eager(image)) < 1e-5 and model[0](image).stride() == eager[0](image).stride()
        )
    with pytest.raises(RuntimeError, match="channels"):
        model(x[:, :2])


def test_tracing_compiling_and_autocast_see_the_original():
    eager = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))
    model, (x, other) = zendnnl.optimize(copy.deepcopy(eager)), torch.randn(2, 3, 8)
    for traced in (
        torch.export.export(model, (x,)).module(),
        torch.compile(model, backend="eager", fullgraph=True),
        torch.fx.symbolic_trace(model),
    ):
        assert error(traced(other), eager(other)) < 1e-5
    assert error(torch.vmap(model)(x), eager(x)) < 1e-5
    with torch.autocast("cpu"):
        assert torch.equal(model(x), eager(x))


@pytest.mark.parametrize(
    ("kind", "cause", "call"),
    [
        (TypeError, "torch.nn.Module", lambda: zendnnl.optimize("bert")),
        (ValueError, "'int8' or 'int4'", lambda: zendnnl.optimize(nn.Linear(2, 2), "fp8")),
        (ValueError, "on meta", lambda: zendnnl.optimize(nn.Linear(2, 2, device="meta"))),
        (ValueError, "zendnnl.optimize", lambda: zendnnl.report(nn.Linear(2, 2))),
    ],
)
def test_bad_input(kind, cause, call):
    with pytest.raises(kind, match=cause):
        call()
