"""The back end of `torch.compile`, which is found by its entry point."""

import pytest
import torch
import torch.nn.functional as F
from support import error, padded_batch, random_model, torch_multiply_adds
from torch import nn, randn
from torch._dynamo.utils import counters


@pytest.fixture(autouse=True)
def without_earlier_graphs():
    torch.compiler.reset()
    counters.clear()


def aten_calls(run):
    with torch.profiler.profile() as profile:
        run()
    return {event.name.removeprefix("aten::") for event in profile.events()}


@pytest.mark.parametrize("family", ["bert", "llama", "gpt2"])
def test_one_graph_serves_every_length_and_follows_the_weights(family):
    eager = random_model(family)
    model = torch.compile(eager, backend="zendnnl", dynamic=True, fullgraph=True)
    for tokens in 9, 17, 30:
        inputs = padded_batch(tokens)
        seen = inputs["attention_mask"].bool()
        assert error(model(**inputs)[0][seen], eager(**inputs)[0][seen]) < 1e-5
        eager.load_state_dict(random_model(family).state_dict())
    assert counters["stats"]["unique_graphs"] == 1
    assert torch_multiply_adds(lambda: model(**inputs)) < torch_multiply_adds(lambda: eager(**inputs)) / 100
    left = aten_calls(lambda: model(**inputs)) & {"gelu", "silu", "rsqrt", "native_layer_norm"}
    assert not left


def used_twice(x, w):
    y = x @ w
    return y.relu() + y


def changes_its_input(x, w):
    x.add_(x @ w)
    return x[0]


def changes_a_view(x, w):
    y = F.conv1d(x, w[..., None])
    y.view(-1)[::2] = 0
    return y


FUNCTIONS = {
    "post-ops": lambda x, w: (F.gelu(F.linear(x, w, w[0]), approximate="tanh") * x.exp() + x.mT).sigmoid(),
    "an operand that comes later": lambda x, w: F.silu(x @ w) * (x @ w.T),
    "a broadcast operand": lambda x, w: x @ w + w + 1,
    "a scaled operand": lambda x, w: torch.add(x @ w, x, alpha=2),
    "an operand of another type": lambda x, w: (x.bfloat16() @ torch.eye(4).bfloat16()) + x,
    "itself as the operand": lambda x, w: (y := x @ w) * y,
    "used twice": used_twice,
    "addmm": lambda x, w: (
        torch.addmm(w[:, :1], w, w) + torch.addmm(w[0, :1], w, w) + torch.addmm(w, w, w, beta=2, alpha=3)
    ),
    "baddbmm": lambda x, w: (
        torch.baddbmm(w, x, x, alpha=2).softmax(1) + torch.baddbmm(w * torch.nan, x, x, beta=0)
    ),
    "einsum": lambda x, w: torch.einsum("bij,bkj->bik", x, x),
    "float64": lambda x, w: x.double() @ w.double(),
    "integers": lambda x, w: (9 * x).int() @ (9 * w).int(),
    "a convolution's layout": lambda x, w: F.conv2d(
        x[None], x[..., None].repeat(2, 1, 1, 1).mT[:, :2].transpose(0, 1)[:, :2], padding=1
    ).relu(),
    "a view of a convolution": lambda x, w: F.conv1d(x, w[..., None], w[0]).view(2, -1),
    "strides of a convolution": lambda x, w: F.conv1d(x, w[..., None]).as_strided((3, 3), (5, 2)),
    "strides of a view": lambda x, w: (x @ w)[:, :, ::2].as_strided((2, 2), (1, 2)),
    "views of a convolution": lambda x, w: F.conv1d(x, w[..., None]).relu()[:, 1:].split(2, 2),
    "a transposed operand first": lambda x, w: (x.mT + x @ w)[0],
    "changes a view": changes_a_view,
    "changes its input": changes_its_input,
    "attention": lambda x, w: F.scaled_dot_product_attention(
        x[None], x[None, :1], x[None, 1:], is_causal=True, scale=2, enable_gqa=True
    ),
    "norms": lambda x, w: (
        F.layer_norm(x, [4, 4]) + F.layer_norm(x, [4], w[0], eps=0.0) + F.rms_norm(x, [4], w[1], 0.1)
    ),
    "a norm's statistics": lambda x, w: torch.native_layer_norm(x, [4], None, None, 0.1)[1],
    "a norm with no epsilon": lambda x, w: w[0] * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.0)),
    "a norm along another axis": lambda x, w: w[0] * (x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 0.1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_the_values_and_the_strides_of_eager_pytorch(name):
    function, x, w = FUNCTIONS[name], randn(2, 4, 4), randn(4, 4)
    ours, theirs = x.clone(), x.clone()
    actual, expected = (
        torch.compile(function, backend="zendnnl", fullgraph=True)(ours, w),
        function(theirs, w),
    )
    torch.testing.assert_close((actual, ours), (expected, theirs), rtol=1e-4, atol=1e-4, check_stride=True)


def test_it_runs_with_gradients_on_but_has_none():
    eager, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), randn(2, 3, 8)
    with torch.enable_grad():
        output = torch.compile(eager, backend="zendnnl")(x)
        assert error(output, eager(x).detach()) < 1e-5
        with pytest.raises(RuntimeError, match="zendnnl is for inference"):
            output.mul_(2).sum().backward()


def test_a_result_that_was_detached_wants_no_gradient_and_views_share_memory():
    layer, x = nn.Linear(8, 8), randn(2, 8)

    def function(x):
        return (y := layer(x).detach())[:, :4], y, layer(x)

    with torch.enable_grad():
        view, whole, attached = torch.compile(function, backend="zendnnl", mode="max-autotune")(x)
    assert (view.requires_grad, whole.requires_grad, attached.requires_grad) == (False, False, True)
    whole.zero_()
    assert not view.any()
