/// @file
/// The parameters of a look-up.

#pragma once

#include <cstdint>

#include "../../operators/embag/embag_config.hpp"

namespace zendnnl::ops {

/// `none` is a plain look-up.
enum class embag_algo_t : uint8_t { none, sum, mean, max };

}  // namespace zendnnl::ops

namespace zendnnl::lowoha::embag {

using ops::eb_thread_algo_t;
using ops::embag_algo_t;
using ops::embag_kernel_t;

struct embag_data_types_t {
  data_type_t table = data_type_t::none;
  data_type_t output = data_type_t::none;
  data_type_t indices = data_type_t::s64;
  data_type_t offsets = data_type_t::s64;
  /// Not used: `fp16_scale_bias` gives the type of these two.
  data_type_t scale = data_type_t::f32;
  data_type_t bias = data_type_t::f32;
};

struct embag_params_t {
  embag_data_types_t dtypes;
  embag_algo_t algo = embag_algo_t::sum;
  uint64_t num_embeddings = 0;
  uint64_t embedding_dim = 0;
  int32_t num_threads = 0;
  uint64_t num_indices = 0;
  uint64_t num_bags = 0;
  bool is_weights = false;
  bool include_last_offset = false;
  /// An index that is left out. It need not be a row of the table.
  int64_t padding_idx = -1;
  bool fp16_scale_bias = true;
  /// Zero means dense.
  uint64_t dst_stride = 0;
  embag_kernel_t kernel = embag_kernel_t::none;
};

}  // namespace zendnnl::lowoha::embag

namespace zendnnl::interface {
using ops::embag_algo_t;
}  // namespace zendnnl::interface
