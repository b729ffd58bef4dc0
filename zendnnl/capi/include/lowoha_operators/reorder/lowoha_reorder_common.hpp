/// @file
/// The parameters of a reorder.

#pragma once

#include <algorithm>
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
