/// @file
/// Converting, quantising and prepacking in the direct API.

#pragma once

#include <vector>

#include "lowoha_reorder_common.hpp"

namespace zendnnl::detail {

inline zendnnl_tensor weights_of(const void* data, const lowoha::reorder::prepack_params_t& prepack) {
  return view<signed_sizes_t>(data, prepack.wei_dtype, {prepack.K, prepack.N},
                              {prepack.transposed ? 1 : prepack.ldb, prepack.transposed ? prepack.ldb : 1});
}

/// Whether the scales of a conversion are those of its source. Between floats they belong to the narrower
/// side.
inline bool dequantizes(data_type_t from, data_type_t to) {
  const bool is_to_floats = to == data_type_t::f32 || to == data_type_t::bf16 || to == data_type_t::f16;
  return is_to_floats && from != data_type_t::f32 && !(from == data_type_t::bf16 && to == data_type_t::f16);
}

}  // namespace zendnnl::detail

namespace zendnnl::lowoha::reorder {

/// The bytes that prepacking needs: a multiple of 64, or 0 after an error.
inline size_t weight_prepack_size(const reorder_params_t& params) {
  const zendnnl_tensor weights = detail::weights_of(nullptr, params.prepack);
  size_t bytes = 0;
  if (detail::is_known("prepack.algo", params.prepack.algo, matmul_algo_t::none,
                       matmul_algo_t::native_brgemm)) {
    zendnnl_prepack_size(nullptr, &weights, &bytes);
  }
  return params.prepack.cached_size = bytes;
}

/// Prepacks, quantises with scales of its own, or converts, in that order of precedence.
inline status_t reorder_direct(const void* src, void* dst, reorder_params_t& params) {
  if (!detail::is_known("algo", params.algo, reorder_algo_t::none, reorder_algo_t::reference))
    return status_t::failure;
  const detail::call_t call("reorder_direct", params.num_threads, [&](detail::fields_t& add) {
    add({{"batch", params.batch()},
         {"M", params.M()},
         {"N", params.N()},
         {"src_dtype", params.src_dtype},
         {"dst_dtype", params.dst_dtype},
         {"dynamic_quant", params.dynamic_quant},
         {"is_prepack", params.is_prepack}});
  });
  if (params.is_prepack) {
    const zendnnl_tensor weights = detail::weights_of(src, params.prepack);
    const size_t bytes = weight_prepack_size(params);
    return bytes == 0 && params.prepack.N != 0 ? status_t::failure
                                               : call.run(zendnnl_prepack, &weights, dst, bytes);
  }

  if (params.src_shape.empty()) return detail::invalid("src_shape", "1 to 3 sizes", "none");
  if (!detail::have_length(params.src_shape.size(), false,
                           {{"src_strides", params.src_strides.size(), true}}))
    return status_t::failure;
  // ZenDNN ignores them. To do so would misplace the rows, and to heed them could overrun a dense buffer.
  if (!detail::are_dense(params.dst_strides, params.src_shape))
    return detail::refuse(status_t::unimplemented, "unsupported dst_strides: expected none, or dense ones");
  const auto table = [](const auto& quant) {
    return quant.buff ? detail::view(quant.buff, quant.dt, quant.dims) : zendnnl_tensor{};
  };
  const zendnnl_quantization tables{
      table(params.quant_params.scale), table(params.quant_params.zero_point), {}};
  const zendnnl_tensor source = detail::view(src, params.src_dtype, params.src_shape, params.src_strides);
  const zendnnl_tensor output =
      detail::view(dst, params.dst_dtype, params.dst_shape.empty() ? params.src_shape : params.dst_shape);
  if (params.dynamic_quant) {
    const zendnnl_dynamic_quantize_desc desc{sizeof desc,        source,           output, tables.scales,
                                             tables.zero_points, params.group_size};
    return call.run(zendnnl_dynamic_quantize, &desc, 1);
  }
  const bool dequantizes = detail::dequantizes(params.src_dtype, params.dst_dtype);
  const zendnnl_reorder_desc desc{
      sizeof desc,      source, output, dequantizes ? &tables : nullptr, dequantizes ? nullptr : &tables,
      params.group_size};
  return call.run(zendnnl_reorder, &desc);
}

/// Prepacks, whatever `is_prepack` says.
inline status_t weight_prepack_into(const void* weights, const reorder_params_t& params, void* dst) {
  reorder_params_t prepacking = params;
  prepacking.is_prepack = true;
  return reorder_direct(weights, dst, prepacking);
}

/// Quantises many matrices symmetrically, with scales for each row. Strides are empty, or {row, 1}.
inline status_t group_dynamic_quant(const std::vector<const void*>& src, const std::vector<int>& M,
                                    const std::vector<int>& K,
                                    const std::vector<std::vector<int64_t>>& src_strides,
                                    const std::vector<void*>& dst,
                                    const std::vector<std::vector<int64_t>>& dst_strides,
                                    const std::vector<void*>& scale,
                                    const group_dynamic_quant_params_t& params) {
  if (!detail::have_length(M.size(), false,
                           {{"src", src.size()},
                            {"K", K.size()},
                            {"src_strides", src_strides.size(), true},
                            {"dst", dst.size()},
                            {"dst_strides", dst_strides.size(), true},
                            {"scale", scale.size()}})) {
    return status_t::failure;
  }
  const std::vector<int64_t> dense;
  std::vector<zendnnl_dynamic_quantize_desc> descs;
  for (size_t i = 0; i < M.size(); ++i) {
    const std::vector<int64_t> shape{M[i], K[i]}, &from = src_strides.empty() ? dense : src_strides[i],
                                                  &to = dst_strides.empty() ? dense : dst_strides[i];
    if (!detail::have_length(2, false,
                             {{"src_strides", from.size(), true}, {"dst_strides", to.size(), true}}))
      return status_t::failure;
    if (M[i] == 0) continue;
    if (!dst[i]) return detail::invalid("dst", "a pointer to its elements", "NULL");
    const int64_t groups = params.num_groups ? params.num_groups : detail::groups_in(K[i], params.group_size);
    const auto scales = detail::view<detail::signed_sizes_t>(scale[i], params.scale_dtype, {M[i], groups});
    descs.push_back({sizeof(zendnnl_dynamic_quantize_desc),
                     detail::view(src[i], params.src_dtype, shape, from),
                     detail::view(dst[i], params.dst_dtype, shape, to),
                     scales,
                     {},
                     params.group_size});
  }
  const detail::call_t call("group_dynamic_quant", params.num_threads, [&](detail::fields_t& add) {
    add({{"num_ops", M.size()},
         {"src_dtype", params.src_dtype},
         {"dst_dtype", params.dst_dtype},
         {"num_groups", params.num_groups}});
  });
  return call.run(zendnnl_dynamic_quantize, descs.data(), static_cast<int64_t>(descs.size()));
}

}  // namespace zendnnl::lowoha::reorder
