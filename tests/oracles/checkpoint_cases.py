"""Writes cases of layers that each format's own package packs and dequantises: `checkpoint_cases.py FOLDER`.

Scales are widened to f32 before a package dequantises, as it would round each weight to their type.
"""

import importlib.util
import itertools
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import MagicMock

import torch
from bounds import exactly, product
from safetensors.torch import save_file

# These packages' `__init__` imports every model and its dependencies, so it is not run.
for package in ["auto_gptq", "awq", "gptqmodel", "gptqmodel.models"]:
    sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
sys.modules["gptqmodel"].DEBUG_ON = False
# It matches the names of layers, and would need a C compiler.
sys.modules["pcre"] = MagicMock()

from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors.compressors import FloatQuantizationCompressor, PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, dequantize
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization import QuantizeConfig
from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module, convert_gptq_v2_to_v1_format_module

ROWS = [1, 3, 16, 70]
# K, N and the group size.
SHAPES = [(32, 32, 32), (256, 96, 256), (1024, 160, 128), (192, 40, 16), (384, 19, 64)]
# With a short last group.
SHAPES += [(352, 64, 128), (96, 8, 64)]


@dataclass
class Layer:
    """Weights that lie on a grid. Its tables are N×G, and its zero points unsigned."""

    bits: int
    symmetric: bool
    act_order: bool
    k: int
    n: int
    group_size: int

    def fill(self, scale_type=torch.float16, least_zero_point=0):
        shape, levels = (self.n, -(-self.k // self.group_size)), 2**self.bits
        self.scales = random_scales(shape).to(scale_type)
        bounds = (levels // 2, levels // 2 + 1) if self.symmetric else (least_zero_point, levels)
        self.zero_points = torch.randint(*bounds, shape).float()
        order = torch.randperm(self.k) if self.act_order else torch.arange(self.k)
        self.groups = (order // self.group_size).int()
        steps = torch.randint(levels, (self.n, self.k)) - self.zero_points[:, self.groups]
        self.linear = torch.nn.Linear(self.k, self.n, bias=False)
        self.linear.weight.data = steps * self.scales[:, self.groups]


def random_scales(shape):
    return 10 ** torch.empty(shape).uniform_(-5, 0)


def gptq_tensors(module):
    tensors = {"weights": module.qweight, "zero_points": module.qzeros.clone(), "group_indices": module.g_idx}
    return {**tensors, "scales": module.scales.half()}


def by_gptqmodel(layer):
    layer.fill()
    module = TorchLinear(layer.bits, layer.group_size, layer.symmetric, layer.act_order, layer.k, layer.n)
    module.pack_original(layer.linear, layer.scales.float(), layer.zero_points, layer.groups)
    module.scales = module.scales.float()
    yield "gptq_v2", gptq_tensors(module), module.dequantize_weight().T

    convert_gptq_v2_to_v1_format_module(module, QuantizeConfig(offload_to_disk=False))
    tensors = gptq_tensors(module)
    convert_gptq_v1_to_v2_format_module(module, layer.bits, torch.int32)
    yield "gptq", tensors, module.dequantize_weight().T


def by_auto_gptq(layer):
    if layer.n % 32:
        return
    # It writes a zero point of 0 as -1 in 32 bits, which destroys the later ones in that word.
    layer.fill(least_zero_point=1)
    module = QuantLinear(layer.bits, layer.group_size, layer.k, layer.n, bias=False)
    module.pack(layer.linear, layer.scales.float(), layer.zero_points, layer.groups)
    yield "gptq", gptq_tensors(module), module(torch.eye(layer.k)).T


def by_autoawq(layer):
    if layer.bits != 4 or layer.act_order or layer.n % 32 or layer.k % layer.group_size:
        return
    layer.fill()
    tables = {"scales": layer.scales.T.float(), "zeros": layer.zero_points.T}
    module = WQLinear_GEMM.from_linear(layer.linear, 4, layer.group_size, **tables)
    weights = dequantize_gemm(module.qweight, module.qzeros, module.scales.float(), 4, layer.group_size)
    yield (
        "awq",
        {"weights": module.qweight, "scales": module.scales, "zero_points": module.qzeros},
        weights.T,
    )


def by_compressed_tensors(layer):
    if layer.k % layer.group_size:
        return
    layer.fill(torch.bfloat16)
    group_size = -1 if layer.group_size == layer.k else layer.group_size
    args = QuantizationArgs(num_bits=layer.bits, symmetric=layer.symmetric, group_size=group_size)
    scheme = QuantizationScheme(targets=[], weights=args)
    state = {
        "weight": layer.linear.weight.data,
        "weight_scale": layer.scales.float(),
        "weight_zero_point": (layer.zero_points - 2 ** (layer.bits - 1)).to(torch.int8),
        "weight_g_idx": layer.groups if layer.act_order else None,
    }
    packed = PackedQuantizationCompressor.compress(state, scheme)
    weights = PackedQuantizationCompressor.decompress(packed, scheme)["weight"]
    tensors = {
        "weights": packed["weight_packed"],
        "scales": layer.scales,
        "zero_points": packed.get("weight_zero_point"),
        "group_indices": packed["weight_g_idx"],
    }
    yield "pack-quantized", tensors, weights
    if not layer.symmetric:
        yield ("pack-quantized", {**tensors, "zero_points": state["weight_zero_point"]}, weights)


def integer_layers():
    writers, both = ([by_gptqmodel, by_auto_gptq, by_autoawq, by_compressed_tensors], [False, True])
    for writer, *options, shape in itertools.product(writers, [4, 8], both, both, SHAPES):
        layer = Layer(*options, *shape)
        for form, tensors, weights in writer(layer):
            assert torch.equal(weights, layer.linear.weight), f"{writer.__name__} has changed {layer}"
            settings = {"operator": "checkpoint", "format": form, "bits": layer.bits}
            if layer.k % layer.group_size:
                settings["group_size"] = layer.group_size
            yield f"{writer.__name__}-{form}-{layer}", settings, tensors, weights


def fp8_layers():
    # A row for each code, so that no NaN hides another code.
    codes = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn)[:, None]
    for k in [1, 64]:
        weights = codes.expand(256, k)
        yield (
            f"codes-{k}",
            {"operator": "fp8"},
            {"weights": weights, "scales": torch.ones(1)},
            weights.float(),
        )

    shapes = [(128, 128), (512, 256), (300, 200), (129, 257), (70, 5)]
    for strategy, scale_type, (k, n) in itertools.product(
        ["tensor", "channel", "block"], [torch.float32, torch.bfloat16], shapes
    ):
        block = [128, 128] if strategy == "block" else None
        args = QuantizationArgs(num_bits=8, type="float", strategy=strategy, block_structure=block)
        shape = {"tensor": (1,), "channel": (n, 1), "block": (-(-n // 128), -(-k // 128))}[strategy]
        scales = random_scales(shape).to(scale_type)
        state = {"weight": torch.randn(n, k) * random_scales((n, k)), "weight_scale": scales.float()}
        values = FloatQuantizationCompressor.compress(state, QuantizationScheme(targets=[], weights=args))[
            "weight"
        ]
        settings = {"operator": "fp8", **({"block_size": 128} if block else {})}
        weights = dequantize(values, scales.float(), args=args)
        yield (f"{strategy}-{scale_type}-{k}x{n}", settings, {"weights": values, "scales": scales}, weights)


def cases(weights):
    yield exactly(weights)
    for m in ROWS:
        a = torch.randn(m, weights.shape[1]).numpy()
        yield {"a": a, **product(a, weights, abs(weights))}


@torch.no_grad()
def main():
    folder = Path(sys.argv[1])
    torch.manual_seed(1)
    for number, (name, settings, tensors, weights) in enumerate([*integer_layers(), *fp8_layers()]):
        for index, case in enumerate(cases(weights.numpy())):
            given = {key: value for key, value in {**tensors, **case}.items() if value is not None}
            save_file(
                {key: torch.as_tensor(value).contiguous() for key, value in given.items()},
                folder / f"{number}-{name}-{index}.safetensors",
                {key: str(value) for key, value in settings.items()},
            )


if __name__ == "__main__":
    main()
