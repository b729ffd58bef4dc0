"""Writes seeded random cases of each operator, with PyTorch's results in f64: `pytorch_cases.py FOLDER`."""

import itertools
import random
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.nn.attention.bias import causal_lower_right
from transformers.models.gptj.modeling_gptj import rotate_every_two
from transformers.models.llama.modeling_llama import rotate_half

CASES = 90
FLOATS = [torch.float32, torch.bfloat16, torch.float16]

# By oneDNN's id: alpha, beta and PyTorch's own function.
UNARY = {
    0x20: (0.1, 0, lambda x: F.leaky_relu(x, 0.1)),
    0x21: (0, 0, torch.tanh),
    0x22: (0.7, 0, lambda x: F.elu(x, 0.7)),
    0x23: (0, 0, torch.square),
    0x24: (0, 0, torch.abs),
    0x25: (0, 0, torch.sqrt),
    0x26: (2, -1, lambda x: 2 * x - 1),
    0x27: (2, 0, lambda x: F.softplus(x, 2)),
    0x28: (1 / 6, 0.5, F.hardsigmoid),
    0x29: (0, 0, torch.sigmoid),
    0x2A: (0, 0, torch.exp),
    0x2B: (0, 0, lambda x: F.gelu(x, approximate="tanh")),
    0x2C: (1, 0, F.silu),
    0x2D: (0, 0, torch.log),
    0x2E: (0, 6, F.relu6),
    0x2F: (-1, 1, F.hardtanh),
    0x30: (1, 2.5, lambda x: torch.pow(x, 2.5)),
    0x31: (0, 0, F.gelu),
    0x32: (0, 0, torch.round),
    0x33: (0, 0, F.mish),
    0x34: (1 / 6, 0.5, F.hardswish),
    0x100: (0, 0, F.relu),
}
BINARY_NAMES = ["add", "mul", "maximum", "minimum", "div", "sub", "ge", "gt", "le", "lt", "eq", "ne", "where"]
BINARY = dict(enumerate(BINARY_NAMES, 0x1FFF0))
IDS = itertools.cycle([*UNARY, *BINARY])


def size(most):
    return random.choice([random.randint(1, min(most, 4)), random.randint(1, most), random.randint(1, most)])


def any_shape(least_rank=1):
    return [size(5) for _ in range(random.randint(least_rank, 4) - 1)] + [size(200)]


def part_of(shape):
    return [random.choice([1, length, length]) for length in shape[random.choice([0, 0, len(shape) - 1]) :]]


def floats(*shape, scale=1.0):
    return (torch.randn(shape) * scale).to(random.choice(FLOATS))


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


def elementwise():
    algorithm, x = next(IDS), floats(*any_shape(), scale=2)
    if algorithm in UNARY:
        alpha, beta, function = UNARY[algorithm]
        return function(x.double()), {"x": x}, {"id": algorithm, "alpha": alpha, "beta": beta}
    x, y = x.round(), floats(*part_of(x.shape), scale=2).round()
    condition = (torch.rand(part_of(x.shape)) < 0.5).to(torch.uint8)
    operands = [condition.bool()] * (BINARY[algorithm] == "where") + [x.double(), y.double()]
    expected = getattr(torch, BINARY[algorithm])(*operands).double()
    return expected, {"x": x, "y": y, "condition": condition}, {"id": algorithm, "alpha": 0, "beta": 0}


def linear():
    k, n = size(500), size(200)
    tensors = {"x": floats(size(70), k), "weights": floats(n, k, scale=k**-0.5), "bias": floats(n)}
    return F.linear(*(tensor.double() for tensor in tensors.values())), tensors, {}


def softmax():
    x, log, negated = floats(*any_shape(), scale=5), random.random() < 0.3, random.random() < 0.3
    axis, function = random.randrange(-x.dim(), x.dim()), F.log_softmax if log else F.softmax
    return (
        function((-x if negated else x).double(), axis),
        {"x": x},
        {"axis": axis, "log": log, "min": negated},
    )


def norm():
    x, centres = floats(*any_shape()) + random.choice([0, 100]), random.random() < 0.5
    row = x.shape[-1:]
    tensors = {"x": x, "scale": floats(*row), "shift": floats(*row)}
    if random.random() < 0.3:
        tensors["residual"] = torch.randn(x.shape)
        x = x.float() + tensors["residual"]
    x, scale, shift = x.double(), tensors["scale"].double(), tensors["shift"].double()
    expected = F.layer_norm(x, row, scale, shift, 1e-5) if centres else F.rms_norm(x, row, scale, 1e-5)
    return expected, tensors, {"centres": centres}


def batch_norm():
    x = floats(*any_shape(2))
    terms = {name: floats(x.shape[1]) for name in ["mean", "variance", "scale", "shift"]}
    terms["variance"] = terms["variance"].abs() + 0.1
    return F.batch_norm(x.double(), *(term.double() for term in terms.values())), {"x": x, **terms}, {}


def rotary():
    tokens, pairs, interleaved = size(20), size(64), random.random() < 0.5
    x, angles = floats(size(2), size(4), tokens, 2 * pairs), torch.rand(tokens, pairs) * 100
    tables = {"cos": angles.cos(), "sin": angles.sin()}
    cos, sin = (t.repeat_interleave(2, -1) if interleaved else t.repeat(1, 2) for t in tables.values())
    turned = (rotate_every_two if interleaved else rotate_half)(x.double())
    return x.double() * cos + turned * sin, {"x": x, **tables}, {"interleaved": interleaved}


def attention():
    batch, key_heads, queries, keys, depth = size(2), size(3), size(150), size(700), size(128)
    heads, causal = key_heads * size(4), random.choice(["none", "top_left", "bottom_right"])
    keys = max(keys, queries) if causal == "bottom_right" else keys
    tensors = {
        "x": floats(batch, heads, queries, depth),
        "key": floats(batch, key_heads, keys, depth),
        "value": floats(batch, key_heads, keys, size(128)),
    }
    operands, settings = [tensor.double() for tensor in tensors.values()], {"causal": causal}
    settings |= random.choice([{}, {"scale": 0.125}])

    mask, shape = None, part_of([batch, heads, queries, keys])
    if causal == "bottom_right":
        mask = causal_lower_right(queries, keys)
    elif random.random() < 0.7:
        kept = torch.rand(shape) < 0.7
        added = floats(*shape).masked_fill(~kept, -torch.inf)
        tensors["mask"], mask = random.choice([(kept.to(torch.uint8), kept), (added, added.double())])
        mask = mask.expand(batch, heads, queries, keys)
        if causal == "top_left":
            later = torch.ones(queries, keys, dtype=torch.bool).triu(1)
            mask = mask.masked_fill(later, False if mask.dtype == torch.bool else -torch.inf)
    is_causal = mask is None and causal == "top_left"
    expected = F.scaled_dot_product_attention(
        *operands, mask, is_causal=is_causal, scale=settings.get("scale"), enable_gqa=True
    )
    return expected, tensors, settings


def conv():
    groups, inputs, outputs = random.choice(
        [(1, size(40), size(70)), (size(4), size(9), size(20)), (size(70), 1, size(2))]
    )
    window, strides, dilation = ([size(most), size(most)] for most in [5, 3, 2])
    vertical, horizontal = ([random.randint(0, 3), random.randint(0, 3)] for _ in range(2))
    x = floats(size(2), 8 + size(12), 8 + size(12), groups * inputs)
    weights = floats(groups * outputs, inputs, *window, scale=(inputs * window[0] * window[1]) ** -0.5)
    bias, padded = floats(groups * outputs), F.pad(x.double().permute(0, 3, 1, 2), horizontal + vertical)
    expected = F.conv2d(padded, weights.double(), bias.double(), strides, 0, dilation, groups)
    pairs = {"strides": strides, "dilation": dilation, "vertical": vertical, "horizontal": horizontal}
    tensors = {"x": x, "weights": weights, "bias": bias} | {k: integers(*v) for k, v in pairs.items()}
    return expected.permute(0, 2, 3, 1), tensors, {"groups": groups}


def pool():
    x, kind = (
        floats(size(2), 5 + size(12), 5 + size(12), size(90)),
        random.choice(["max", "average", "padded"]),
    )
    window, strides = [size(5), size(5)], [size(3), size(3)]
    padding = [random.randint(0, side // 2) for side in window]
    arguments = (x.double().permute(0, 3, 1, 2), window, strides, padding)
    expected = (
        F.max_pool2d(*arguments) if kind == "max" else F.avg_pool2d(*arguments, False, kind == "padded")
    )
    pairs = {"window": window, "strides": strides, "vertical": padding[:1] * 2, "horizontal": padding[1:] * 2}
    return (
        expected.permute(0, 2, 3, 1),
        {"x": x} | {k: integers(*v) for k, v in pairs.items()},
        {"kind": kind},
    )


def embedding():
    rows, cols, count, has_last = size(300), 2 * size(100), size(200), random.random() < 0.5
    table, indices = floats(rows, cols), torch.randint(rows, [count], dtype=torch.int32)
    offsets = integers(0, *sorted(random.choices(range(count + 1), k=size(20))), *[count] * has_last)
    mode = random.choice(["lookup", "sum", "mean", "max", "u8", "u4"])
    weights = torch.rand(count) if mode in ["sum", "u8", "u4"] and random.random() < 0.5 else None
    tensors = {"table": table, "indices": indices, "offsets": offsets, "weights": weights}
    options = {"per_sample_weights": weights, "include_last_offset": has_last}
    if mode == "lookup":
        return F.embedding(indices, table.double()), tensors, {"mode": mode, "has_last": False}
    if mode in ["u8", "u4"]:
        name, scale_type = ("byte", "f32") if mode == "u8" else ("4bit", "f16")
        packed = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")(table.float())
        bags = getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")
        settings = {
            "mode": "sum",
            "rowwise": mode,
            "scale_type": scale_type,
            "cols": cols,
            "has_last": has_last,
        }
        return bags(packed, indices, offsets, **options).double(), tensors | {"table": packed}, settings
    padding = random.choice([None, int(indices[0])])
    options["per_sample_weights"] = None if weights is None else weights.double()
    expected = F.embedding_bag(indices, table.double(), offsets, mode=mode, padding_idx=padding, **options)
    return expected, tensors, {"mode": mode, "padding": padding, "has_last": has_last}


def compare():
    x = floats(*any_shape())
    y = floats(*x.shape)
    gaps = (x.float() - y.float()).abs().double()
    relative = torch.where(x.double().abs() > 1e-8, gaps / x.double().abs(), 0).mean()
    expected = torch.stack(
        [100 * (gaps <= 0.5).double().mean(), gaps.max(), gaps.mean(), gaps.min(), relative]
    )
    return expected, {"x": x, "y": y}, {"tolerance": 0.5}


def main():
    random.seed(1)
    torch.manual_seed(1)
    operators = [
        elementwise,
        linear,
        softmax,
        norm,
        batch_norm,
        rotary,
        attention,
        conv,
        pool,
        embedding,
        compare,
    ]
    for operator, index in itertools.product(operators, range(CASES)):
        exact, tensors, settings = operator()
        # Values are of about 1. A narrow output may round to either neighbour.
        output_type = random.choice([torch.float32, *FLOATS])
        tolerance = (1e-5 + max(1e-5, torch.finfo(output_type).eps) * exact.abs()).nan_to_num(0, 0)
        tensors |= {"expected": exact.to(output_type), "tolerance": tolerance.float()}
        save_file(
            {name: tensor.contiguous() for name, tensor in tensors.items() if tensor is not None},
            Path(sys.argv[1]) / f"{operator.__name__}-{index}.safetensors",
            {name: str(value).lower() for name, value in settings.items()} | {"operator": operator.__name__},
        )


if __name__ == "__main__":
    main()
