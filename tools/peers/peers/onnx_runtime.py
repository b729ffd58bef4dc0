"""ONNX Runtime, on graphs of one operator. It packs constant weights when it makes a session."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from .contender import Call, Problem, repeating
from .work import ATTENTIONS, EPSILON, GPTQ_GROUP, GROUP, ZERO_POINT, Array, same_padding

CONTRIBUTED = "com.microsoft"


def new_session(model: bytes | str, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def running(
    problem: Problem, nodes: list[onnx.NodeProto], inputs: dict[str, Array], **constants: Array
) -> Call:
    """The call of a graph whose output is named y."""

    def describe(name: str, values: Array) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape
        )

    output = problem.output
    graph = helper.make_graph(
        nodes,
        "work",
        [describe(*entry) for entry in inputs.items()],
        [describe("y", output)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    versions = [helper.make_opsetid("", 23), helper.make_opsetid(CONTRIBUTED, 1)]
    session = new_session(helper.make_model(graph, opset_imports=versions, ir_version=11).SerializeToString())
    binding = session.io_binding()
    for name, values in inputs.items():
        binding.bind_cpu_input(name, values)
    binding.bind_output("y", "cpu", 0, output.dtype.type, output.shape, output.ctypes.data)
    return repeating(lambda: session.run_with_iobinding(binding), output)


def quantised_convolution(problem: Problem, weights: Array, weight_zero: int) -> Call:
    (x, _, bias, scales), (*_, stride, groups) = problem.operands, problem.work.sizes
    pads = same_padding(weights.shape[:2]) * 2
    names = ["x", "one", "zero", "w", "scales", "weight_zero", "one", "zero", "bias"]
    node = helper.make_node(
        "QLinearConv",
        names,
        ["y"],
        domain=CONTRIBUTED,
        channels_last=1,
        group=groups,
        pads=pads,
        strides=[stride] * 2,
    )
    return running(
        problem,
        [node],
        {"x": x},
        one=np.array(1, np.float32),
        zero=np.array(ZERO_POINT, np.uint8),
        w=weights.transpose(3, 2, 0, 1),
        scales=scales,
        weight_zero=np.array(weight_zero, weights.dtype),
        bias=np.rint(bias / scales).astype(np.int32),
    )


def onnx_runtime(problem: Problem) -> Call | None:
    kind, (x, w, *others), node = problem.work.kind, problem.operands, helper.make_node
    if kind in ("f32", "small", "int8"):
        name = "MatMulInteger" if kind == "int8" else "MatMul"
        return running(problem, [node(name, ["x", "w"], ["y"])], {"x": x}, w=w.T)
    if kind == "f32_gelu":
        nodes = [node("Gemm", ["x", "w", "bias"], ["sums"]), node("Gelu", ["sums"], ["y"])]
        return running(problem, nodes, {"x": x}, w=w.T, bias=others[0])
    if kind in ("q8_0", "w4a8"):
        bits, (_, k, n) = 8 if kind == "q8_0" else 4, problem.work.sizes
        codes = (problem.work.extras["codes"].astype(np.int16) + (1 << bits - 1)).astype(np.uint8)
        codes = codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4
        scales = problem.work.extras["scales"][..., 0].astype(np.float32)
        settings = {"K": k, "N": n, "bits": bits, "block_size": GROUP, "accuracy_level": 4}
        nodes = [node("MatMulNBits", ["x", "w", "scales"], ["y"], None, None, CONTRIBUTED, None, **settings)]
        return running(problem, nodes, {"x": x}, w=codes, scales=scales)
    if kind == "gptq":
        (_, k, n), scales = problem.work.sizes, others[0][..., 0].astype(np.float32)
        points = np.pad(others[1][..., 0], ((0, 0), (0, k // GPTQ_GROUP % 2)))
        settings = {"K": k, "N": n, "bits": 4, "block_size": GPTQ_GROUP, "accuracy_level": 4}
        names = ["x", "w", "scales", "points"]
        nodes = [node("MatMulNBits", names, ["y"], None, None, CONTRIBUTED, None, **settings)]
        points = points[:, ::2] | points[:, 1::2] << 4
        return running(problem, nodes, {"x": x}, w=w, scales=scales, points=points)
    if kind in ATTENTIONS:
        nodes = [node("Attention", ["q", "k", "v"], ["y"], is_causal=int(kind == "causal"))]
        return running(problem, nodes, {"q": x, "k": w, "v": others[0]})
    if kind == "conv_int8":
        return quantised_convolution(problem, w, 0)
    if kind in ("softmax", "gelu"):
        return running(problem, [node(kind.title(), ["x"], ["y"])], {"x": x})
    if kind == "layer_norm":
        nodes = [node("LayerNormalization", ["x", "w", "shift"], ["y"], epsilon=EPSILON)]
        return running(problem, nodes, {"x": x}, w=w, shift=others[0])
    if kind == "rms_norm":
        return running(problem, [node("RMSNormalization", ["x", "w"], ["y"], epsilon=EPSILON)], {"x": x}, w=w)
    return None


def second_way(problem: Problem) -> Call | None:
    """Where it has another operator or format for the same work."""
    kind, (x, w, *others), node = problem.work.kind, problem.operands, helper.make_node
    if kind == "int8":
        # Unsigned weights are exact also without VNNI.
        nodes = [node("MatMulInteger", ["x", "w", "", "zero"], ["y"])]
        return running(problem, nodes, {"x": x}, w=w.T.view(np.uint8) ^ 128, zero=np.array(128, np.uint8))
    if kind == "conv_int8":
        return quantised_convolution(problem, w.view(np.uint8) ^ 128, 128)
    if kind in ATTENTIONS:
        # This one wants the heads of a query side by side, and gives them so.
        _, heads, queries, size = x.shape
        output = problem.output.reshape(1, queries, heads * size)
        settings = {"num_heads": heads, "unidirectional": int(kind == "causal")}
        nodes = [
            node("MultiHeadAttention", ["q", "k", "v"], ["y"], None, None, CONTRIBUTED, None, **settings)
        ]
        inputs = {"q": x.transpose(0, 2, 1, 3).reshape(output.shape).copy(), "k": w, "v": others[0]}
        call = running(Problem(problem.work, [], output), nodes, inputs)
        return lambda times: call(times).reshape(1, queries, heads, size).transpose(0, 2, 1, 3)
    return None
