"""Writes seeded random cases of KV caches and expert layers, with PyTorch's results: `serving_cases.py FOLDER`."""

import itertools
import random
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from pytorch_cases import FLOATS, floats, integers, size
from safetensors.torch import save_file
from torch.nn.attention import flex_attention as flex
from transformers import masking_utils
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek
from transformers.models.gemma2 import modeling_gemma2 as gemma
from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss
from transformers.models.mpt.modeling_mpt import build_mpt_alibi_tensor
from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen

FP8 = torch.float8_e4m3fn
FORMATS = {"f16": torch.float16, "bf16": torch.bfloat16, "int8": torch.int8, "fp8": FP8}
LAYOUTS = ["paged", "ragged", "lengths", "latent"]
SCORES = ["window", "soft_cap", "sinks", "alibi", "mask", "log_sum_exp"]

# Tracing each case anew would take minutes.
flex._FLEX_ATTENTION_DISABLE_COMPILE_DEBUG = True


def chance(odds):
    return random.random() < odds


def bounded(name, exact, data_type, slack=0):
    """A result whose terms are of about 1. A narrow one may round to either neighbour."""
    tolerance = 1e-5 + max(1e-5, torch.finfo(data_type).eps) * exact.abs().nan_to_num(0, 0) + slack
    prefix = "" if name == "expected" else f"{name}_"
    return {name: exact.to(data_type), f"{prefix}tolerance": tolerance.float()}


def stored(values, data_type):
    if data_type == torch.int8:
        return values.round().clamp(-128, 127).to(data_type)
    return (values.clamp(-448, 448) if data_type == FP8 else values).to(data_type)


def any_scales(data_type, pages, heads, tokens):
    """One in all, for each head or for each token. Values of about 1 then sometimes saturate."""
    if data_type in FLOATS or (data_type == FP8 and chance(0.25)):
        return None
    shape = random.choice([[1], [heads, 1], [pages, heads, tokens]])
    return (1 + torch.rand(shape)) / (64 if data_type == torch.int8 else 256)


def seen_keys(queries, keys, settings):
    """By transformers' own masks, of which the causal window is Mistral's."""
    if "before" not in settings:
        rule = masking_utils.causal_mask_function if settings["causal"] else lambda *_: torch.tensor(True)
    elif settings["after"] == 0:
        rule = masking_utils.sliding_window_causal_mask_function(settings["before"] + 1)
    else:
        rule = masking_utils.sliding_window_bidirectional_mask_function(settings["before"])
    positions = torch.arange(queries)[:, None] + (0 if settings["top_left"] else keys - queries)
    return rule(0, 0, positions, torch.arange(keys)).expand(queries, keys), positions


def attend(query, key, value, tensors, settings):
    """One sequence's output, log-sum-exp and weighted magnitudes, from flex_attention.

    No model has every feature. Where one has those of the case, its code must give the same output.
    """
    (_, heads, queries, depth), keys = query.shape, key.shape[2]
    cap, scale = settings.get("soft_cap"), settings.get("scale", depth**-0.5)
    slopes, sinks = tensors.get("slopes"), tensors.get("sinks")
    seen, positions = seen_keys(queries, keys, settings)
    mask = torch.zeros(1, heads, queries, keys).double().masked_fill(~seen, -torch.inf)
    if "mask" in tensors:
        mask += tensors["mask"][..., :keys]
    bias = (
        mask
        if slopes is None
        else mask - slopes[:, None, None] * (positions - torch.arange(keys)).abs().double()
    )

    # The sink is one more key, whose value is zero.
    last = torch.full([heads], -torch.inf) if sinks is None else sinks
    bias = torch.cat([bias, last.double()[:, None, None].expand(1, heads, queries, 1)], 3)
    both, more = flex.flex_attention(
        query,
        F.pad(key, [0, 0, 0, 1]),
        F.pad(torch.cat([value, value.abs()], 3), [0, 0, 0, 1]),
        lambda score, *index: (cap * torch.tanh(score / cap) if cap else score) + bias[index],
        scale=scale,
        enable_gqa=True,
        return_aux=flex.AuxRequest(lse=True),
    )
    output, magnitudes = both.chunk(2, 3)

    # MPT counts from the last key. That shifts a causal row as a whole, which only a sink would notice.
    like_mpt = settings["causal"] and not settings["top_left"] and sinks is None
    if (slopes is None or like_mpt) and not (cap and sinks is not None):
        mask = mask if slopes is None else mask + build_mpt_alibi_tensor(heads, keys)
        layer = SimpleNamespace(
            num_key_value_groups=heads // key.shape[1], sinks=last.double(), training=False
        )
        if cap or sinks is not None:
            eager = (gemma if cap else gpt_oss).eager_attention_forward
            theirs = eager(layer, query, key, value, mask, scaling=scale, softcap=cap)[0].transpose(1, 2)
        else:
            theirs = F.scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
        # Gemma gives NaN for a query that sees nothing.
        torch.testing.assert_close(output, theirs.nan_to_num(0), atol=1e-5, rtol=0)
    return output, more.lse, magnitudes


def cached_attention(feature=None):
    """With one feature, or else any of them."""
    has = (
        {feature}
        if feature
        else {name for name in LAYOUTS + SCORES if chance(0.15 if name == "latent" else 0.5)}
    )
    data_type = FORMATS.get(feature or random.choice(["f32", *FORMATS]), torch.float32)
    batch, key_heads = random.randint(1, 4), 1 if "latent" in has else size(3)
    heads, page = key_heads * size(8), random.choice([1, 5, 16, 16, 32, 128])
    sizes = {"key": 576} if "latent" in has else {"key": size(128), "value": size(128)}

    counts = [random.choice([1, size(70)]) for _ in range(batch)] if "ragged" in has else [size(70)] * batch
    lengths = [count + size(700) - 1 for count in counts]
    if "paged" not in has:
        page = max(lengths) + size(20) - 1
    columns = -(-max(lengths) // page)
    if "lengths" not in has:
        lengths = [columns * page] * batch
    pages = batch * columns + ("paged" in has) * size(3)
    table = (torch.randperm if "paged" in has else torch.arange)(pages)[: batch * columns].view(
        batch, columns
    )
    slots = [
        (row[:, None] * page + torch.arange(page)).flatten()[:length]
        for row, length in zip(table, lengths, strict=True)
    ]
    is_unused = ~torch.isin(torch.arange(pages * page), torch.cat(slots)).view(pages, 1, page, 1)

    settings = {"causal": chance(0.7), "top_left": False} | random.choice([{}, {"scale": 0.125}])
    if "window" in has:
        before = size(200) - 1
        settings |= {"before": before, "after": 0 if settings["causal"] else random.choice([0, before])}
    settings["top_left"] = (settings["causal"] or "window" in has) and chance(0.2)
    if "soft_cap" in has:
        settings["soft_cap"] = random.choice([1.0, 5.0, 50.0])
    if "latent" in has:
        settings["latent"] = 512

    tensors, exact = {}, {}
    for name, width in sizes.items():
        scales = any_scales(data_type, pages, key_heads, page)
        factors = torch.ones(1) if scales is None else scales[..., None]
        numbers = torch.randn(pages, key_heads, page, width) / factors
        cache = stored(
            numbers.masked_fill(is_unused, 127 if data_type == torch.int8 else torch.nan), data_type
        )
        tensors |= {name: cache, f"{name}_scales": scales}
        exact[name] = (cache.double() * factors).transpose(0, 1).flatten(1, 2)[None]
    if "paged" in has:
        is_beyond = torch.arange(columns) * page >= torch.tensor(lengths)[:, None]
        tensors["block_table"] = table.masked_fill(is_beyond, -1).int()
    if "ragged" in has:
        tensors["query_starts"] = integers(0, *itertools.accumulate(counts))
    if "lengths" in has:
        tensors["key_lengths"] = integers(*lengths)
    if "sinks" in has:
        tensors["sinks"] = floats(heads, scale=3)
    if "alibi" in has:
        tensors["slopes"] = -build_mpt_alibi_tensor(heads, 2)[:, 0, 0]
    if "mask" in has:
        mask = floats(heads, 1, max(lengths))
        tensors["mask"] = mask.masked_fill(torch.rand(mask.shape) < 0.3, -torch.inf)

    is_all_bf16 = data_type == torch.bfloat16 and chance(0.5)
    query_type, output_type = (
        [data_type] * 2 if is_all_bf16 else random.choices([torch.float32, *FLOATS], k=2)
    )
    queries = [torch.randn(1, heads, count, sizes["key"]).to(query_type) for count in counts]
    keys, values = exact["key"], exact.get("value", exact["key"][..., :512])
    results = [
        attend(query.double(), keys[:, :, own], values[:, :, own], tensors, settings)
        for query, own in zip(queries, slots, strict=True)
    ]
    x, output, log_sum_exp, magnitudes = (
        torch.cat(parts, 2 * ("ragged" in has)) for parts in [queries, *zip(*results, strict=True)]
    )
    rounds_weights = query_type == data_type == output_type == torch.bfloat16
    # A score of 576 terms may be off by 2e-5 in f32.
    slack = (rounds_weights * 2**-8 + ("latent" in has) * 2e-5) * magnitudes
    tensors |= {"x": x} | bounded("expected", output, output_type, slack)
    if "log_sum_exp" in has:
        tensors |= bounded("log_sum_exp", log_sum_exp, torch.float32)
    return "cached_attention", tensors, settings


def append(data_type):
    pages, heads, page, batch = 2 + size(20), size(4), random.choice([1, 5, 16, 32]), size(3)
    count, is_dynamic = size(pages * page // batch), data_type == torch.int8 and chance(0.5)
    slots = torch.randperm(pages * page)[: batch * count].masked_fill(torch.rand(batch * count) < 0.1, -1)
    is_kept, tensors = slots >= 0, {"slots": slots.int()}
    places = (slots[is_kept] // page, slice(None), slots[is_kept] % page)
    for name in "key", "value":
        new = floats(batch, heads, count, size(200))
        cache = stored(torch.randn(pages, heads, page, new.shape[3]) * 30, data_type)
        scales = torch.rand(pages, heads, page) if is_dynamic else any_scales(data_type, pages, heads, page)
        tensors |= {f"new_{name}": new, name: cache.clone(), f"{name}_scales": scales}
        rows = new.transpose(1, 2).flatten(0, 1)[is_kept].float()
        if scales is not None:
            scales = tensors[f"expected_{name}_scales"] = scales.clone()
            if is_dynamic:
                scales[places] = rows.abs().amax(2) / 127
            rows /= scales.expand(pages, heads, page)[places][..., None]
        cache[places] = stored(rows, data_type)
        tensors[f"expected_{name}"] = cache
    return "append", tensors, {"dynamic": is_dynamic}


def append_every_number(data_type):
    """Every bf16 as a key and every f16 as a value, except NaN. They include each tie of FP8."""
    tensors = {"slots": torch.arange(512).int()}
    for name, source in ("key", torch.bfloat16), ("value", torch.float16):
        new = torch.arange(2**16).short().view(source).view(1, 1, 512, 128)
        new = new.masked_fill(new.isnan(), 0)
        expected = stored(new.float(), data_type)
        tensors |= {f"new_{name}": new, name: torch.zeros_like(expected), f"expected_{name}": expected}
    return "append", tensors, {}


def randomized(block_class, config_class, **options):
    """A block in f64 whose weights f32 or bf16 holds exactly, with that type, and hidden states for it."""
    width, data_type = size(100), random.choice([torch.float32, torch.bfloat16])
    block = block_class(config_class(hidden_size=width, experts_implementation="eager", **options)).double()
    for name, parameter in block.named_parameters():
        inputs = (
            options.get("moe_intermediate_size", options.get("intermediate_size"))
            if "down" in name
            else width
        )
        parameter.copy_(
            (torch.randn(parameter.shape) * (1 if "bias" in name else inputs**-0.5)).to(data_type)
        )
    return block, data_type, torch.randn(size(70), width).double()


def layer(x, logits, exact, tensors, settings):
    """The weights have a row for each output. SiLU's gates may be split from them."""
    if not settings["oai"] and chance(0.5):
        tensors["gate"], tensors["up"] = tensors["up"].chunk(2, 1)
    tensors |= {"x": x.float(), "logits": logits.float()}
    tensors |= bounded("expected", exact, random.choice([torch.float32, *FLOATS]), 1e-6 * exact.abs().max())
    return "experts", tensors, settings | {"packed": chance(0.5)}


def qwen3_moe():
    count = size(128)
    settings = {"k": size(min(count, 8)), "normalized": chance(0.75), "oai": False}
    block, data_type, x = randomized(
        qwen.Qwen3MoeSparseMoeBlock,
        qwen.Qwen3MoeConfig,
        moe_intermediate_size=size(70),
        num_experts=count,
        num_experts_per_tok=settings["k"],
        norm_topk_prob=settings["normalized"],
    )
    tensors = {"up": block.experts.gate_up_proj.to(data_type), "down": block.experts.down_proj.to(data_type)}
    return layer(x, block.gate(x)[0], block(x[None])[0], tensors, settings)


def gpt_oss_moe():
    count = size(32)
    settings = {"k": size(min(count, 4)), "normalized": True, "oai": True}
    block, data_type, x = randomized(
        gpt_oss.GptOssMLP,
        gpt_oss.GptOssConfig,
        intermediate_size=size(70),
        num_local_experts=count,
        num_experts_per_tok=settings["k"],
    )
    # Large enough to be clamped.
    x, experts = x * 4, block.experts
    tensors = {
        "up": experts.gate_up_proj.mT,
        "up_bias": experts.gate_up_proj_bias[:, None],
        "down": experts.down_proj.mT,
        "down_bias": experts.down_proj_bias[:, None],
    }
    tensors = {name: tensor.to(data_type) for name, tensor in tensors.items()}
    return layer(x, block.router(x)[0], block(x[None])[0][0], tensors, settings)


def deepseek_v3_moe():
    groups, members = size(8), 1 + size(15)
    kept = size(groups)
    settings = {"k": size(min(kept * members, 8)), "normalized": chance(0.75), "oai": False, "sigmoid": True}
    settings |= {"groups": groups, "kept": kept, "scale": 2.5}
    block, data_type, x = randomized(
        deepseek.DeepseekV3MoE,
        deepseek.DeepseekV3Config,
        moe_intermediate_size=size(70),
        n_routed_experts=groups * members,
        n_group=groups,
        topk_group=kept,
        num_experts_per_tok=settings["k"],
        norm_topk_prob=settings["normalized"],
        routed_scaling_factor=settings["scale"],
    )
    bias = block.gate.e_score_correction_bias = torch.randn(groups * members) * 0.2
    tensors = {"up": block.experts.gate_up_proj.to(data_type), "down": block.experts.down_proj.to(data_type)}
    # The shared expert is a dense MLP, and no part of the routing.
    exact = block(x) - block.shared_experts(x)
    return layer(x, block.gate(x)[0], exact, tensors | {"selection_bias": bias}, settings)


def main():
    random.seed(1)
    torch.manual_seed(1)
    kinds = {"combined": (200, cached_attention)}
    kinds |= {name: (10, partial(cached_attention, name)) for name in [*LAYOUTS, *SCORES, *FORMATS]}
    for name, data_type in FORMATS.items():
        kinds[f"append_{name}"] = 20, partial(append, data_type)
        kinds[f"append_every_{name}"] = 1, partial(append_every_number, data_type)
    kinds |= {model.__name__: (30, model) for model in [qwen3_moe, gpt_oss_moe, deepseek_v3_moe]}
    for kind, (count, make) in kinds.items():
        for index in range(count):
            operator, tensors, settings = make()
            save_file(
                {
                    name: (tensor.view(torch.uint8) if tensor.dtype == FP8 else tensor).contiguous().clone()
                    for name, tensor in tensors.items()
                    if tensor is not None
                },
                Path(sys.argv[1]) / f"serving-{kind}-{index}.safetensors",
                {name: str(value).lower() for name, value in settings.items()} | {"operator": operator},
            )


if __name__ == "__main__":
    with torch.no_grad():
        main()
