// oneDNN's primitives, with the weights reordered beforehand into the layout of its choice.

#include <dnnl.hpp>
#include <map>
#include <string>
#include <vector>

#include "call.h"

namespace {

using dnnl::algorithm;
using dnnl::memory;
using Tag = memory::format_tag;
using Type = memory::data_type;

constexpr auto kInference = dnnl::prop_kind::forward_inference;

const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
dnnl::stream stream(engine);

memory View(const memory::dims& shape, Type type, Tag tag, Buffer buffer) {
  return {{shape, type, tag}, engine, buffer.data};
}

memory::desc InAnyLayout(const memory& plain) {
  return {plain.get_desc().get_dims(), plain.get_desc().get_data_type(), Tag::any};
}

memory Reordered(memory plain, const memory::desc& layout) {
  memory packed(layout, engine);
  dnnl::reorder(plain, packed).execute(stream, plain, packed);
  return packed;
}

// With OpenMP as its runtime, a primitive has finished when it returns.
Call Bind(const dnnl::primitive_desc& descriptor, const std::map<int, memory>& arguments) {
  std::vector<dnnl_exec_arg_t> list;
  for (const auto& [role, value] : arguments) list.push_back({role, value.get()});
  return [primitive = dnnl::primitive(descriptor), arguments, list] {
    dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive.get(), stream.get(), list.size(), list.data()),
                            "a primitive failed");
  };
}

Call Matmul(const Problem& problem, Type a_type, Type b_type, Type c_type) {
  const memory::dim m = problem.sizes[0], k = problem.sizes[1], n = problem.sizes[2];
  const memory a = View({m, k}, a_type, Tag::ab, problem.operands[0]);
  const memory b = View({k, n}, b_type, Tag::ba, problem.operands[1]);
  const memory c = View({m, n}, c_type, Tag::ab, problem.output);
  std::map<int, memory> arguments = {{DNNL_ARG_SRC, a}, {DNNL_ARG_DST, c}};
  dnnl::primitive_attr attributes;
  memory::desc bias;
  if (problem.Is("f32_gelu")) {
    dnnl::post_ops steps;
    steps.append_eltwise(algorithm::eltwise_gelu_erf, 0, 0);
    attributes.set_post_ops(steps);
    bias = (arguments[DNNL_ARG_BIAS] = View({1, n}, Type::f32, Tag::ab, problem.operands[2])).get_desc();
  }
  const dnnl::matmul::primitive_desc matmul(engine, a.get_desc(), InAnyLayout(b), bias, c.get_desc(),
                                            attributes);
  arguments[DNNL_ARG_WEIGHTS] = Reordered(b, matmul.weights_desc());
  return Bind(matmul, arguments);
}

Call Batch(const Problem& problem) {
  const memory::dim count = problem.sizes[0], m = problem.sizes[1], k = problem.sizes[2],
                    n = problem.sizes[3];
  const memory a = View({count, m, k}, Type::f32, Tag::abc, problem.operands[0]);
  const memory b = View({count, k, n}, Type::f32, Tag::abc, problem.operands[1]);
  const memory c = View({count, m, n}, Type::f32, Tag::abc, problem.output);
  return Bind(dnnl::matmul::primitive_desc(engine, a.get_desc(), b.get_desc(), c.get_desc()),
              {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}});
}

Call Convolution(const Problem& problem) {
  const memory::dim height = problem.sizes[0], width = problem.sizes[1], in = problem.sizes[2];
  const memory::dim out = problem.sizes[3], across = problem.sizes[4], down = height == 1 ? 1 : across;
  const memory::dim stride = problem.sizes[5], groups = problem.sizes[6];
  const memory::dims padding = {down % 2 * (down / 2), across % 2 * (across / 2)};
  const memory::dim rows = (height + 2 * padding[0] - down) / stride + 1;
  const memory::dim cols = (width + 2 * padding[1] - across) / stride + 1;
  const bool is_int8 = problem.Is("conv_int8");
  const Type image_type = is_int8 ? Type::u8 : Type::f32, filter_type = is_int8 ? Type::s8 : Type::f32;
  const memory x = View({1, in, height, width}, image_type, Tag::nhwc, problem.operands[0]);
  const memory filter = groups == 1
                            ? View({out, in, down, across}, filter_type, Tag::hwio, problem.operands[1])
                            : View({groups, out / groups, in / groups, down, across}, filter_type, Tag::hwigo,
                                   problem.operands[1]);
  const memory bias = View({out}, Type::f32, Tag::a, problem.operands[2]);
  const memory y = View({1, out, rows, cols}, image_type, Tag::nhwc, problem.output);
  std::map<int, memory> arguments = {{DNNL_ARG_SRC, x}, {DNNL_ARG_BIAS, bias}, {DNNL_ARG_DST, y}};
  dnnl::primitive_attr attributes;
  if (is_int8) {
    static int zero_point = 128;
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, groups == 1 ? 1 : 3);
    arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = View({out}, Type::f32, Tag::a, problem.operands[3]);
    for (const int image : {DNNL_ARG_SRC, DNNL_ARG_DST}) {
      attributes.set_zero_points_mask(image, 0);
      arguments[DNNL_ARG_ATTR_ZERO_POINTS | image] = View({1}, Type::s32, Tag::a, {&zero_point, sizeof(int)});
    }
  }
  const dnnl::convolution_forward::primitive_desc conv(
      engine, kInference, algorithm::convolution_auto, x.get_desc(), InAnyLayout(filter), bias.get_desc(),
      y.get_desc(), {stride, stride}, padding, padding, attributes);
  arguments[DNNL_ARG_WEIGHTS] = Reordered(filter, conv.weights_desc());
  return Bind(conv, arguments);
}

Call Rows(const Problem& problem) {
  using Flags = dnnl::normalization_flags;
  const memory::dim rows = problem.sizes[0], cols = problem.sizes[1];
  std::map<int, memory> arguments = {
      {DNNL_ARG_SRC, View({rows, cols}, Type::f32, Tag::ab, problem.operands[0])},
      {DNNL_ARG_DST, View({rows, cols}, Type::f32, Tag::ab, problem.output)}};
  const memory::desc x = arguments[DNNL_ARG_SRC].get_desc();
  if (problem.Is("softmax")) {
    return Bind(
        dnnl::softmax_forward::primitive_desc(engine, kInference, algorithm::softmax_accurate, x, x, 1),
        arguments);
  }
  if (problem.Is("gelu")) {
    return Bind(dnnl::eltwise_forward::primitive_desc(engine, kInference, algorithm::eltwise_gelu_erf, x, x),
                arguments);
  }
  const bool is_rms = problem.Is("rms_norm");
  arguments[DNNL_ARG_SCALE] = View({cols}, Type::f32, Tag::a, problem.operands[1]);
  if (!is_rms) arguments[DNNL_ARG_SHIFT] = View({cols}, Type::f32, Tag::a, problem.operands[2]);
  const Flags flags = Flags::use_scale | (is_rms ? Flags::rms_norm : Flags::use_shift);
  return Bind(dnnl::layer_normalization_forward::primitive_desc(engine, kInference, x, x, 1e-5f, flags),
              arguments);
}

}  // namespace

Call Prepare(const Problem& problem) try {
  // Without the instructions for 16-bit floats, it takes such weights only with f32 activations.
  const bool widens = problem.variant == std::string("f32_activations");
  for (const auto& [kind, type] : {std::pair{"bf16", Type::bf16}, {"f16", Type::f16}})
    if (problem.Is(kind)) return Matmul(problem, widens ? Type::f32 : type, type, Type::f32);
  for (const char* kind : {"f32", "f32_gelu", "small"})
    if (problem.Is(kind)) return Matmul(problem, Type::f32, Type::f32, Type::f32);
  for (const char* kind : {"softmax", "layer_norm", "rms_norm", "gelu"})
    if (problem.Is(kind)) return Rows(problem);
  if (problem.Is("int8")) return Matmul(problem, Type::u8, Type::s8, Type::s32);
  if (problem.Is("batch")) return Batch(problem);
  return problem.Is("conv") || problem.Is("conv_int8") ? Convolution(problem) : Call();
} catch (const dnnl::error& error) {
  if (error.status != dnnl_unimplemented) throw;
  return {};
}
