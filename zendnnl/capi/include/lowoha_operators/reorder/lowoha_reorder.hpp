/// @file
/// Converting, quantising and prepacking in the direct API.

#pragma once

#include <vector>

#include "../matmul/lowoha_common.hpp"

namespace zendnnl::lowoha::reorder {

/// A hint.
enum class reorder_algo_t : int { none = -1, DT, native, reference, algo_count };

struct reorder_quant_params_t {
  struct quant_t {
    void* buff = nullptr;
    data_type_t dt = data_type_t::none;
    std::vector<int64_t> dims;
  };

  quant_t scale;
  quant_t zero_point;
};

/// One layout serves every `algo`, `src_dtype` and `sym_group_size`.
struct prepack_params_t {
  matmul_algo_t algo = matmul_algo_t::none;
  data_type_t wei_dtype = data_type_t::none;
  data_type_t src_dtype = data_type_t::none;
  int64_t K = 0;
  int64_t N = 0;
  int64_t ldb = 0;
  bool transposed = false;
  int sym_group_size = 0;
  /// What weight_prepack_size last gave.
  mutable size_t cached_size = 0;
};

struct reorder_params_t {
  data_type_t src_dtype = data_type_t::none;
  data_type_t dst_dtype = data_type_t::none;
  reorder_quant_params_t quant_params;
  reorder_algo_t algo = reorder_algo_t::DT;
  int32_t num_threads = 0;
  std::vector<int64_t> src_shape;
  std::vector<int64_t> dst_shape;
  std::vector<int64_t> src_strides;
  /// Not used: the output is dense.
  std::vector<int64_t> dst_strides;
  bool dynamic_quant = false;
  bool is_prepack = false;
  prepack_params_t prepack;

  bool is_1d() const { return src_shape.size() == 1; }
  bool is_2d() const { return src_shape.size() == 2; }
  bool is_3d() const { return src_shape.size() == 3; }
  bool is_shaped() const {
    return !src_shape.empty() && *std::min_element(src_shape.begin(), src_shape.end()) > 0;
  }
  bool shapes_match() const { return src_shape == dst_shape; }
  bool has_src_strides() const { return !src_strides.empty(); }
  bool has_dst_strides() const { return !dst_strides.empty(); }
  bool is_src_contiguous() const {
    if (src_strides.size() != src_shape.size()) return !has_src_strides();
    int64_t span = 1;
    for (size_t axis = src_shape.size(); axis-- > 0; span *= src_shape[axis]) {
      if (src_strides[axis] != span) return false;
    }
    return true;
  }
  int64_t nelems() const {
    return src_shape.empty() ? 0 : detail::count_of(detail::view(nullptr, src_dtype, src_shape));
  }
  int64_t batch() const { return is_3d() ? src_shape[0] : 1; }
  int64_t M() const { return src_shape.size() >= 2 ? src_shape[src_shape.size() - 2] : 1; }
  int64_t N() const { return src_shape.empty() ? 0 : src_shape.back(); }
};

struct group_dynamic_quant_params_t {
  data_type_t src_dtype = data_type_t::none;
  data_type_t dst_dtype = data_type_t::none;
  data_type_t scale_dtype = data_type_t::f32;
  int32_t num_threads = 0;
  /// The scales in a row. Zero means 1.
  int32_t num_groups = 0;
};

}  // namespace zendnnl::lowoha::reorder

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
  const auto table = [](const auto& quant) {
    return quant.buff ? detail::view(quant.buff, quant.dt, quant.dims) : zendnnl_tensor{};
  };
  const zendnnl_quantization tables{
      table(params.quant_params.scale), table(params.quant_params.zero_point), {}};
  const zendnnl_tensor source = detail::view(src, params.src_dtype, params.src_shape, params.src_strides);
  const zendnnl_tensor output =
      detail::view(dst, params.dst_dtype, params.dst_shape.empty() ? params.src_shape : params.dst_shape);
  if (params.dynamic_quant) {
    const zendnnl_quantize_desc desc{sizeof desc, source, output, tables.scales, tables.zero_points};
    return call.run(zendnnl_quantize, &desc, 1);
  }
  const bool dequantizes = detail::dequantizes(params.src_dtype, params.dst_dtype);
  const zendnnl_reorder_desc desc{sizeof desc, source, output, dequantizes ? &tables : nullptr,
                                  dequantizes ? nullptr : &tables};
  return call.run(zendnnl_reorder, &desc);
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
  std::vector<zendnnl_quantize_desc> descs;
  for (size_t i = 0; i < M.size(); ++i) {
    const std::vector<int64_t> shape{M[i], K[i]}, &from = src_strides.empty() ? dense : src_strides[i],
                                                  &to = dst_strides.empty() ? dense : dst_strides[i];
    if (!detail::have_length(2, false,
                             {{"src_strides", from.size(), true}, {"dst_strides", to.size(), true}}))
      return status_t::failure;
    if (M[i] == 0) continue;
    if (!dst[i]) return detail::invalid("dst", "a pointer to its elements", "NULL");
    const auto scales = detail::view<detail::signed_sizes_t>(
        scale[i], params.scale_dtype, {M[i], params.num_groups ? params.num_groups : 1});
    descs.push_back({sizeof(zendnnl_quantize_desc),
                     detail::view(src[i], params.src_dtype, shape, from),
                     detail::view(dst[i], params.dst_dtype, shape, to),
                     scales,
                     {}});
  }
  const detail::call_t call("group_dynamic_quant", params.num_threads, [&](detail::fields_t& add) {
    add({{"num_ops", M.size()},
         {"src_dtype", params.src_dtype},
         {"dst_dtype", params.dst_dtype},
         {"num_groups", params.num_groups}});
  });
  return call.run(zendnnl_quantize, descs.data(), static_cast<int64_t>(descs.size()));
}

}  // namespace zendnnl::lowoha::reorder
