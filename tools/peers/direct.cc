// zendnnl through `matmul_direct`, with constant weights. They are N x K, or K x N
// in the variant "by rows".

#include <cstdlib>
#include <map>
#include <string>

#include "tools/peers/native/call.h"
#include "zendnnl.hpp"

Call Prepare(const Problem& problem) {
  using Type = zendnnl::common::data_type_t;
  namespace matmul = zendnnl::lowoha::matmul;
  const std::map<std::string, matmul::matmul_data_types> types = {
      {"f32", {Type::f32, Type::f32, Type::f32}},
      {"small", {Type::f32, Type::f32, Type::f32}},
      {"bf16", {Type::bf16, Type::bf16, Type::f32}},
      {"f16", {Type::f16, Type::f16, Type::f32}},
      {"int8", {Type::u8, Type::s8, Type::s32}},
      {"q8_0", {Type::f32, Type::s8, Type::f32}},
      {"w4a8", {Type::f32, Type::s4, Type::f32}},
      {"f32_gelu", {Type::f32, Type::f32, Type::f32, Type::f32}}};
  if (!types.count(problem.kind)) return {};

  const int m = problem.sizes[0], k = problem.sizes[1], n = problem.sizes[2];
  matmul::matmul_params params;
  params.dtypes = types.at(problem.kind);
  params.num_threads = 1;
  if (problem.Is("f32_gelu")) params.postop_.emplace_back().po_type = zendnnl::ops::post_op_type_t::gelu_erf;
  if (problem.Is("q8_0") || problem.Is("w4a8")) {
    params.packing.pack_format_b = 1;
    params.dynamic_quant = true;
    params.dtypes.compute = Type::s8;
    params.quant_params.src_scale = {nullptr, Type::f32, {m, k / 32}};
  }

  const bool by_rows = problem.variant == std::string("by rows");
  const void *a = problem.operands[0].data, *b = problem.operands[1].data, *bias = problem.operands[2].data;
  return [=, c = problem.output.data] {
    const auto status = matmul::matmul_direct('r', false, !by_rows, m, n, k, 1, a, k, b, by_rows ? n : k,
                                              bias, 0, c, n, true, {}, params);
    if (status != zendnnl::error_handling::status_t::success) std::abort();
  };
}
