/// @file
/// The parameters of a reorder.

#pragma once

#include <algorithm>
#include <vector>

#include "prepack/lowoha_prepack.hpp"

namespace zendnnl::detail {

/// No strides mean dense, and so does a single stride of 1 with any shape.
inline bool are_dense(const std::vector<int64_t>& strides, const std::vector<int64_t>& shape) {
  if (strides.size() <= 1) return strides.empty() || strides[0] == 1;
  if (strides.size() != shape.size()) return false;
  uint64_t span = 1;
  for (size_t axis = shape.size(); axis-- > 0; span *= static_cast<uint64_t>(shape[axis])) {
    if (static_cast<uint64_t>(strides[axis]) != span) return false;
  }
  return true;
}

}  // namespace zendnnl::detail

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

struct reorder_params_t {
  data_type_t src_dtype = data_type_t::none;
  data_type_t dst_dtype = data_type_t::none;
  reorder_quant_params_t quant_params;
  reorder_algo_t algo = reorder_algo_t::DT;
  int32_t num_threads = 0;
  std::vector<int64_t> src_shape;
  std::vector<int64_t> dst_shape;
  std::vector<int64_t> src_strides;
  /// Empty, or those of a dense output.
  std::vector<int64_t> dst_strides;
  bool dynamic_quant = false;
  bool is_prepack = false;
  prepack_params_t prepack;
  /// Not in ZenDNN: the elements in a group, so that the last may be short. With 0, the groups divide each
  /// side evenly.
  int64_t group_size = 0;

  bool is_1d() const { return src_shape.size() == 1; }
  bool is_2d() const { return src_shape.size() == 2; }
  bool is_3d() const { return src_shape.size() == 3; }
  bool is_shaped() const {
    return !src_shape.empty() && *std::min_element(src_shape.begin(), src_shape.end()) > 0;
  }
  bool shapes_match() const { return src_shape == dst_shape; }
  bool has_src_strides() const { return !src_strides.empty(); }
  bool has_dst_strides() const { return !dst_strides.empty(); }
  bool is_src_contiguous() const { return !is_shaped() || detail::are_dense(src_strides, src_shape); }
  int64_t nelems() const {
    return src_shape.empty() ? 0 : detail::count_of(detail::view(nullptr, src_dtype, src_shape));
  }
  int64_t batch() const { return is_3d() ? src_shape[0] : 1; }
  /// One axis counts as a column.
  int64_t M() const { return is_1d() || is_2d() ? src_shape[0] : is_3d() ? src_shape[1] : 0; }
  int64_t N() const { return is_1d() ? 1 : is_2d() || is_3d() ? src_shape.back() : 0; }
};

struct group_dynamic_quant_params_t {
  data_type_t src_dtype = data_type_t::none;
  data_type_t dst_dtype = data_type_t::none;
  data_type_t scale_dtype = data_type_t::f32;
  int32_t num_threads = 0;
  /// The scales in a row. Zero means 1, or as many as `group_size` makes.
  int32_t num_groups = 0;
  /// Not in ZenDNN: the values in a group, so that the last of a row may be short.
  int64_t group_size = 0;
};

}  // namespace zendnnl::lowoha::reorder
