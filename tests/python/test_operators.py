"""That each argument of each operator means what PyTorch or its docstring says. The kernels have suites of their own."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import randn

import zendnnl


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def nibbles(quants):
    quants = quants.to(torch.uint8) & 15
    return quants[..., 0::2] | quants[..., 1::2] << 4


def test_functions_have_pytorchs_names_and_defaults():
    x, y = randn(5, 9).round(decimals=1), randn(9).round(decimals=1)
    for name in [
        "elu",
        "gelu",
        "hardsigmoid",
        "hardswish",
        "leaky_relu",
        "mish",
        "relu",
        "sigmoid",
        "silu",
        "softplus",
        "tanh",
    ]:
        close(zendnnl.elementwise(x, name), getattr(F, name)(x))
    for name in ["abs", "exp", "log", "round", "sqrt", "square"]:
        close(zendnnl.elementwise(x.abs(), name), getattr(torch, name)(x.abs()))
    for name in ["add", "sub", "mul", "div", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"]:
        close(
            zendnnl.elementwise(y + 0.01 * (name == "div"), (name, x)),
            getattr(torch, name)(y + 0.01 * (name == "div"), x).float(),
        )
    for function, expected in [
        ("gelu_tanh", F.gelu(x, approximate="tanh")),
        (("clip", -0.5, 0.25), x.clip(-0.5, 0.25)),
        (("elu", 2), F.elu(x, 2)),
        (("leaky_relu", 0.3), F.leaky_relu(x, 0.3)),
        (("linear", 2, 3), 2 * x + 3),
        (("pow", 3), x**3),
        (("silu", 2), x * (2 * x).sigmoid()),
        (("softplus", 2), F.softplus(x, 2)),
        (("where", y > 0, -x), x.where(y > 0, -x)),
    ]:
        close(zendnnl.elementwise(x, function), expected)
        close(zendnnl.matmul(x, torch.eye(9), post_ops=[function]), expected)


def test_linear_layers():
    x, weight, bias, residual = randn(2, 3, 8), randn(5, 8), randn(5), randn(2, 3, 5)
    expected = F.gelu(F.linear(x, weight, bias)) + residual
    for one in weight, zendnnl.PackedWeights(weight):
        close(zendnnl.linear(x, one, bias, post_ops=["gelu", ("add", residual)]), expected)
        close(zendnnl.linear(x[0, 0], one), weight @ x[0, 0])
        close(
            zendnnl.linears(x, [weight[:2], one], [None, bias]),
            (F.linear(x, weight[:2]), F.linear(x, weight, bias)),
        )
    close(zendnnl.matmul(x, weight.T, alpha=0.5, bias=bias), 0.5 * x @ weight.T + bias)


def test_integers():
    a, b, scales = (
        torch.randint(-128, 128, (3, 64)).char(),
        torch.randint(-128, 128, (5, 64)).char(),
        torch.rand(3, 1),
    )
    assert torch.equal(zendnnl.matmul(a, b.T), a.int() @ b.int().T)
    expected = (a.float() - 3) * scales @ b.float().T
    close(zendnnl.linear(a, b, scales=scales, zero_points=ints([3])), expected)
    options = {"out_scales": torch.tensor([[1000.0]]), "out_zero_points": ints([9]), "dtype": "int8"}
    assert torch.equal(
        zendnnl.linear(a, b, **options), ((a.float() @ b.float().T / 1000).round() + 9).clip(-128, 127).char()
    )

    x = randn(3, 64)
    for quantize, size in ("token", 64), (16, 16), ("tensor", 3 * 64):
        groups = x.reshape(-1, size)
        steps = groups.abs().amax(1, keepdim=True) / 127
        close(
            zendnnl.linear(x, b, quantize=quantize) / 100,
            ((groups / steps).round() * steps).reshape(3, 64) @ b.float().T / 100,
        )


def test_quantizing():
    x, scales, zero_points = randn(4, 10), torch.rand(4, 3) / 2 + 0.1, torch.randint(6, 10, (4, 3)).int()
    each_scale, each_zero = (table.repeat_interleave(4, 1)[:, :10] for table in (scales, zero_points))
    quants = ((x / each_scale).round() + each_zero).clip(0, 15)
    assert torch.equal(zendnnl.quantize(x, scales, zero_points, format="u4", group_size=4), nibbles(quants))
    values = zendnnl.dequantize(nibbles(quants), scales, zero_points, scales, format="u4", group_size=4)
    close(values, (quants - each_zero) * each_scale + each_scale)

    for format, levels in ("s8", 254), ("u8", 255), ("s4", 14), ("u4", 15):
        quants, scales, zero_points = zendnnl.dynamic_quantize(x, format=format, group_size=4)
        values = zendnnl.dequantize(quants, scales, zero_points, format=format, group_size=4)
        assert scales.shape == (4, 3) and (values - x).abs().max() <= 1.001 * x.abs().max() / levels


def packed_forms():
    weight, quants, scales = randn(6, 64), torch.randint(16, (6, 64)), torch.rand(6, 2).bfloat16()
    wide = scales.float().repeat_interleave(32, 1)
    yield zendnnl.PackedWeights(weight.bfloat16()), weight.bfloat16().float()
    yield zendnnl.PackedWeights(weight.numpy()), weight
    fp8 = weight.to(torch.float8_e4m3fn)
    yield zendnnl.PackedWeights(fp8, scales=scales[:, :1]), fp8.float() * wide[:, :1]
    yield (
        zendnnl.PackedWeights(nibbles(quants), format="u4", scales=scales, offsets=scales),
        (quants + 1) * wide,
    )
    # A block of Q8_0 is a scale in f16, and then 32 of s8.
    blocks = torch.cat(
        [scales.half()[..., None].view(torch.uint8), quants.reshape(6, 2, 32).byte()], 2
    ).reshape(6, -1)
    yield zendnnl.PackedWeights(blocks, format="q8_0"), quants * wide

    groups, words = (torch.randperm(64) // 32).int(), nibbles(quants).view(torch.int32)
    for zero_points in None, torch.randint(-8, 8, (6, 2)).char():
        packed = zendnnl.PackedWeights.from_checkpoint(
            "compressed-tensors", 4, words, scales, zero_points, group_indices=groups
        )
        yield (
            packed,
            (quants - 8 - (0 if zero_points is None else zero_points[:, groups])) * scales.float()[:, groups],
        )


def test_packed_weights_multiply_dequantize_and_pickle():
    x = randn(3, 64)
    for packed, expected in packed_forms():
        for one in packed, pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed):
            assert one.shape == (6, 64) and one.format == packed.format
            close(zendnnl.linear(x, one), x @ expected.T)
            close(torch.as_tensor(one.dequantize()), expected)
            close(torch.as_tensor(one.dequantize(rows=ints(5, 0, 5))), expected[[5, 0, 5]])


def test_gated_mlps_and_experts():
    x, gate, up, down, bias = randn(5, 8), randn(4, 6, 8), randn(4, 6, 8), randn(4, 7, 6), randn(7)
    each = torch.stack([F.silu(x @ gate[i].T) * (x @ up[i].T) @ down[i].T for i in range(4)], 1)
    close(
        zendnnl.gated_mlp(x, gate[0], up[0], down[0], biases=(None, None, bias), post_ops=["relu"]),
        (each[:, 0] + bias).relu(),
    )
    close(zendnnl.gated_mlp(x, None, torch.cat([gate[0], up[0]]), down[0]), each[:, 0])

    logits = randn(5, 4)
    weights, ids = logits.sigmoid().topk(2)
    expected = (each.take_along_dim(ids[..., None], 1) * weights[..., None]).sum(1)
    close(
        zendnnl.experts(x, gate, zendnnl.PackedWeights(up), down, zendnnl.Routes(ids.int(), weights)),
        expected,
    )
    router = zendnnl.Router(logits, 2, sigmoid=True, normalize=True, scale=3)
    close(zendnnl.experts(x, gate, up, down, router), 3 * expected / weights.sum(1, keepdim=True))


def test_attention():
    q, k, v, mask = randn(2, 4, 3, 8), randn(2, 2, 6, 8), randn(2, 2, 6, 5), randn(3, 6)
    distance = torch.arange(3)[:, None] + 3 - torch.arange(6)
    slopes = torch.rand(4)
    for ours, theirs in [
        ({"mask": mask, "scale": 0.5}, {"attn_mask": mask, "scale": 0.5}),
        ({"mask": mask > -1}, {"attn_mask": mask > -1}),
        ({"causal": "top_left"}, {"is_causal": True}),
        ({"causal": "bottom_right", "window": (2, 0)}, {"attn_mask": (distance >= 0) & (distance <= 2)}),
        ({"alibi": slopes}, {"attn_mask": -slopes[:, None, None] * distance.abs()}),
        ({"key_lengths": ints(4, 4)}, {"attn_mask": (torch.arange(6) < 4)[None]}),
    ]:
        close(
            zendnnl.attention(q, k, v, **ours),
            F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **theirs),
        )

    sinks, sums = randn(2), torch.empty(2, 2, 3)
    scores = torch.cat(
        [2 * (q[:, :2] @ k.mT / 8**0.5 / 2).tanh(), sinks[:, None, None].expand(2, 2, 3, 1)], 3
    )
    close(
        zendnnl.attention(q[:, :2], k, v, soft_cap=2, sinks=sinks, log_sum_exp=sums),
        scores.softmax(3)[..., :6] @ v,
    )
    close(sums, scores.logsumexp(3))


@pytest.mark.parametrize(
    ("tolerance", "cache"),
    [
        (1e-5, lambda: torch.zeros(3, 2, 4, 32)),
        (
            0.03,
            lambda: zendnnl.KVCache(torch.zeros(3, 2, 4, 32).char(), torch.ones(3, 2, 4), is_dynamic=True),
        ),
        (
            0.2,
            lambda: zendnnl.KVCache(
                torch.zeros(3, 2, 4, 32).to(torch.float8_e4m3fn), torch.full((2, 1), 0.5)
            ),
        ),
        (0.03, lambda: zendnnl.KVCache(torch.zeros(3, 2, 4, 34).byte(), format="q8_0")),
    ],
)
def test_a_paged_cache(tolerance, cache):
    (q, k, v), keys, values = randn(3, 1, 2, 7, 32), cache(), cache()
    zendnnl.append_kv(k, v, keys, values, ints(8, 9, 10, 11, 0, 4, 5))
    layout = {"query_starts": ints(0, 5, 7), "key_lengths": ints(5, 2), "block_table": ints([2, 0], [1, -1])}
    parts = [
        F.scaled_dot_product_attention(*part, is_causal=True)
        for part in zip(*(x.split([5, 2], 2) for x in (q, k, v)))
    ]
    actual = zendnnl.attention(q, keys, values, causal="bottom_right", **layout)
    torch.testing.assert_close(actual, torch.cat(parts, 2), rtol=0, atol=tolerance)


def test_rows():
    x, residual, (weight, bias, mean), variance = randn(2, 6, 6), randn(2, 6, 6), randn(3, 6), torch.rand(6)
    close(zendnnl.softmax(x, 1), x.softmax(1))
    close(zendnnl.softmax(x, log=True), x.log_softmax(-1))
    close(zendnnl.layer_norm(x, weight, bias, 0.5), F.layer_norm(x, [6], weight, bias, 0.5))
    close(
        zendnnl.batch_norm(x, mean, variance, weight, bias, 0.5),
        F.batch_norm(x, mean, variance, weight, bias, eps=0.5),
    )
    summed = x + residual
    close(
        (zendnnl.rms_norm(x, weight, 0.5, residual=residual), residual),
        (F.rms_norm(summed, [6], weight, 0.5), summed),
    )

    turn = torch.polar(torch.ones(6, 3), randn(6, 3))
    turned = torch.complex(x[..., :3], x[..., 3:]) * turn
    close(zendnnl.rotary(x, turn.real, turn.imag), torch.cat([turned.real, turned.imag], 2))
    turned = torch.view_as_complex(x.reshape(2, 6, 3, 2)) * turn
    close(
        zendnnl.rotary(x, turn.real, turn.imag, interleaved=True), torch.view_as_real(turned).reshape(x.shape)
    )
    assert zendnnl.compare(torch.tensor([1.0, 2.0]), torch.tensor([1.0, 2.5]), 0.1) == (
        50,
        0.5,
        0.25,
        0,
        0.125,
    )


def test_images():
    x, weight, bias = randn(2, 4, 9, 11), randn(6, 2, 3, 2), randn(6)
    image, options = (
        x.permute(0, 2, 3, 1),
        {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2},
    )
    for actual, expected in [
        (
            zendnnl.conv2d(image, weight, bias, post_ops=["relu"], **options),
            F.conv2d(x, weight, bias, **options).relu(),
        ),
        (
            zendnnl.conv2d(image, weight, padding=[(0, 1), (2, 0)], groups=2),
            F.conv2d(F.pad(x, (2, 0, 0, 1)), weight, groups=2),
        ),
        (zendnnl.max_pool2d(image, (3, 2)), F.max_pool2d(x, (3, 2))),
        (zendnnl.avg_pool2d(image, 3, stride=2, padding=1), F.avg_pool2d(x, 3, 2, 1)),
        (
            zendnnl.avg_pool2d(image, 3, padding=1, count_include_pad=False),
            F.avg_pool2d(x, 3, None, 1, count_include_pad=False),
        ),
    ]:
        close(actual.permute(0, 3, 1, 2), expected)


def test_embeddings():
    table, indices, offsets, weights = (
        randn(9, 8),
        torch.tensor([4, 1, 8, 1, 0]),
        torch.tensor([0, 2, 2, 5]),
        randn(5),
    )
    close(
        zendnnl.embedding(table, indices[None], padding_index=1),
        table[indices[None]] * (indices != 1)[:, None],
    )
    for mode in "sum", "mean", "max":
        options = {"mode": mode, "include_last_offset": True}
        close(
            zendnnl.embedding_bag(table, indices, offsets, **options),
            F.embedding_bag(indices, table, offsets, **options),
        )
    close(
        zendnnl.embedding_bag(table, indices, offsets, weights=weights),
        F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights),
    )

    quants, scales, _ = zendnnl.dynamic_quantize(table)
    close(zendnnl.embedding(quants, indices, scales=scales), (quants * scales)[indices])
    for format, name in ("rowwise_u8", "embedding_bag_byte"), ("rowwise_u4", "embedding_bag_4bit"):
        packed = getattr(torch.ops.quantized, f"{name}_prepack")(table)
        close(
            zendnnl.embedding(packed, indices, format=format),
            getattr(torch.ops.quantized, f"{name}_unpack")(packed)[indices],
        )
