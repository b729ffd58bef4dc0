/// @file
/// The parameters of a pooling.

#pragma once

#include "../../common/zendnnl_global.hpp"

namespace zendnnl::lowoha::pooling {

/// A hint.
enum class pooling_algo_t : int { none = -1, dynamic_dispatch, onednn, reference };

/// The back end that it hints at.
inline zendnnl_backend backend_of(pooling_algo_t algo) {
  return algo == pooling_algo_t::onednn ? ZENDNNL_BACKEND_ONEDNN : ZENDNNL_BACKEND_NATIVE;
}

enum class avg_pooling_mode_t : int { include_padding, exclude_padding };

struct pooling_dims_t {
  uint64_t batch = 0;
  uint64_t in_height = 0;
  uint64_t in_width = 0;
  uint64_t channels = 0;
  uint64_t kernel_height = 0;
  uint64_t kernel_width = 0;
  uint64_t out_height = 0;
  uint64_t out_width = 0;
};

struct pooling_data_types {
  data_type_t src = data_type_t::none;
  data_type_t dst = data_type_t::none;
};

struct pool_params {
  pooling_dims_t dims;
  pooling_data_types dtypes;
  pooling_algo_t algo = pooling_algo_t::none;
  uint32_t stride_h = 1, stride_w = 1;
  uint32_t pad_top = 0, pad_left = 0, pad_bottom = 0, pad_right = 0;
  bool is_max_pooling = true;
  avg_pooling_mode_t avg_mode = avg_pooling_mode_t::exclude_padding;
  char data_format[8] = "NHWC";
  int32_t num_threads = 0;
};

}  // namespace zendnnl::lowoha::pooling
