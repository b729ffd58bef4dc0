"""The peers that are reached through PyTorch: its own kernels, FBGEMM and ZenDNN."""

from collections.abc import Callable

import numpy as np
import torch
import zentorch
from torch.nn import functional

from .contender import Call, Problem
from .work import ATTENTIONS, EPSILON, Array

torch.set_grad_enabled(False)
quantized, zen = torch.ops.quantized, torch.ops.zentorch


def tensors(problem: Problem) -> list[torch.Tensor]:
    views = map(torch.from_numpy, problem.operands)
    return [view.view(torch.bfloat16) if view.dtype == torch.uint16 else view for view in views]


def returning(once: Callable[[], torch.Tensor]) -> Call:
    def call(times: int) -> Array:
        for _ in range(times):
            output = once()
        return np.asarray(output.view(torch.uint16) if output.dtype == torch.bfloat16 else output)

    return call


def pytorch(problem: Problem) -> Call | None:
    kind, (x, y, *others) = problem.work.kind, tensors(problem)
    if kind in (*ATTENTIONS, "causal_bf16"):
        is_causal = kind.startswith("causal")
        return returning(
            lambda: functional.scaled_dot_product_attention(x, y, others[0], is_causal=is_causal)
        )
    if kind in ("cache_bf16", "paged_bf16"):
        # As the queries of one head, those that share keys are fastest.
        rows = x.bfloat16().reshape(1, y.shape[1], -1, y.shape[3])
        return returning(lambda: functional.scaled_dot_product_attention(rows, y, others[0]))
    calls: dict[str, Callable[[], torch.Tensor]] = {
        "softmax": lambda: x.softmax(1),
        "gelu": lambda: functional.gelu(x),
        "layer_norm": lambda: functional.layer_norm(x, y.shape, y, others[0], EPSILON),
        "rms_norm": lambda: functional.rms_norm(x, list(y.shape), y, EPSILON),
    }
    return returning(calls[kind]) if kind in calls else None


def fbgemm(problem: Problem) -> Call | None:
    torch.backends.quantized.engine = "fbgemm"
    x, y, *others = tensors(problem)
    match problem.work.kind:
        case "f16":
            wide, packed = x.float(), quantized.linear_prepack_fp16(y.float(), None)
            return returning(lambda: quantized.linear_dynamic_fp16(wide, packed))
        case "int8":
            # This is its one call with sums as output. It takes floats, which it turns back into the same bytes.
            wide, packed = (
                x.float(),
                quantized.linear_prepack(torch._make_per_tensor_quantized_tensor(y, 1.0, 0), None),
            )
            return returning(
                lambda: quantized.linear_with_input_q_dq_qweight_dq_output_fp32(wide, 1.0, 0, packed)
            )
        case "bag_f32":
            return returning(lambda: functional.embedding_bag(y, x, others[0], mode="sum"))
        case "bag_8bit":
            return returning(lambda: quantized.embedding_bag_byte_rowwise_offsets(x, y, others[0]))
        case "bag_4bit":
            return returning(lambda: quantized.embedding_bag_4bit_rowwise_offsets(x, y, others[0]))
    return None


def zendnn(problem: Problem) -> Call | None:
    kind, (x, y, *others) = problem.work.kind, tensors(problem)
    if kind in ("f32", "f32_gelu", "small") or (kind == "bf16" and zentorch._C.is_bf16_supported()):
        # Its cache rewrites the weights that it is given.
        weights, post_op = y.clone(), "gelu_erf" if others else "none"
        output = torch.empty(x.shape[0], y.shape[0], dtype=x.dtype)

        def linear() -> torch.Tensor:
            zen.zentorch_linear_unary.out(x, weights, *others, post_op=post_op, out=output)
            return output

        return returning(linear)
    if kind == "int8" and zentorch._C.is_avx512_supported():
        weights, one, zero = y.clone(), torch.ones(1), torch.zeros(1, dtype=torch.int32)
        return returning(
            lambda: zen.zentorch_qlinear(x, weights, one, zero, one, zero, None, None, None, torch.float32)
        )
    if kind == "bag_f32":
        return returning(lambda: zen.zentorch_embedding_bag(x, y, others[0]))
    if kind == "bag_4bit":
        words = x.view(torch.int32)
        return returning(lambda: zen.zentorch_quant_embedding_bag(words, y, others[0], 4, torch.float32))
    if kind in ATTENTIONS or (kind == "causal_bf16" and zentorch._C.is_bf16_supported()):
        return returning(lambda: zen.zentorch_sdpa(x, y, others[0], is_causal=kind.startswith("causal"))[0])
    if kind == "rms_norm":
        return returning(lambda: zen.zentorch_rms_norm(x, y, EPSILON))
    return None


def forget_weights() -> None:
    """ZenDNN knows weights by their address, which later ones may get."""
    zentorch._C.clear_weight_cache()
