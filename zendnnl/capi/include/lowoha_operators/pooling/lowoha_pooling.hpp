/// @file
/// Pooling in the direct API.

#pragma once

#include "../conv/window.hpp"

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

/// The images are NHWC.
inline status_t pooling_direct(const void* input, void* output, pool_params& params) {
  const pooling_dims_t& dims = params.dims;
  auto desc = detail::blank<zendnnl_pool_desc>();
  if (const status_t status = detail::describe_motion(params, desc); status != status_t::success)
    return status;
  if (!detail::is_known("algo", params.algo, pooling_algo_t::none, pooling_algo_t::reference) ||
      !detail::is_known("avg_mode", params.avg_mode, avg_pooling_mode_t::include_padding,
                        avg_pooling_mode_t::exclude_padding)) {
    return status_t::failure;
  }
  desc.input = detail::view<detail::unsigned_sizes_t>(
      input, params.dtypes.src, {dims.batch, dims.in_height, dims.in_width, dims.channels});
  desc.output = detail::view<detail::unsigned_sizes_t>(
      output, params.dtypes.dst, {dims.batch, dims.out_height, dims.out_width, dims.channels});
  desc.window[0] = static_cast<int64_t>(dims.kernel_height);
  desc.window[1] = static_cast<int64_t>(dims.kernel_width);
  if (!params.is_max_pooling) {
    desc.pooling = params.avg_mode == avg_pooling_mode_t::include_padding
                       ? ZENDNNL_POOLING_AVERAGE_WITH_PADDING
                       : ZENDNNL_POOLING_AVERAGE;
  }
  detail::call_t call("pooling_direct", params.num_threads, [&](detail::fields_t& add) {
    add({{"batch", dims.batch},
         {"in_height", dims.in_height},
         {"in_width", dims.in_width},
         {"channels", dims.channels},
         {"kernel_height", dims.kernel_height},
         {"kernel_width", dims.kernel_width},
         {"is_max_pooling", params.is_max_pooling},
         {"src_dtype", params.dtypes.src},
         {"dst_dtype", params.dtypes.dst}});
  });
  return call.hint(params.algo).run(zendnnl_pool, &desc);
}

}  // namespace zendnnl::lowoha::pooling
