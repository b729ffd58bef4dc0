/// @file
/// Pooling in the direct API.

#pragma once

#include <algorithm>
#include <cstdint>

#include "../conv/window.hpp"
#include "lowoha_pooling_common.hpp"

namespace zendnnl::detail {

/// ZenDNN takes the number of windows from the output. So the padding after the image grows, or the image is
/// cut short, to end with the last window, if that starts inside the padded image. Any other output is left
/// to be refused.
inline void fit_to_output(zendnnl_pool_desc& desc, int axis) {
  int64_t &side = desc.input.shape[1 + axis], &after = desc.padding[2 * axis + 1];
  const int64_t before = desc.padding[2 * axis], windows = desc.output.shape[1 + axis];
  const auto is_sane = [](int64_t size) { return size >= 1 && size <= INT32_MAX; };
  if (!is_sane(side) || !is_sane(windows) || !is_sane(desc.window[axis]) || !is_sane(desc.strides[axis]))
    return;

  const int64_t start = (windows - 1) * desc.strides[axis] - before, end = start + desc.window[axis];
  const bool is_last = end <= side + after && end + desc.strides[axis] > side + after;
  if (is_last || start >= side + after || end < 0) return;
  after = std::max<int64_t>(end - side, 0);
  side = std::min(side, end);
}

}  // namespace zendnnl::detail

namespace zendnnl::lowoha::pooling {

/// The images are NHWC. The output has the type of the input, unless it is given one.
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
      input, params.dtypes.src, {dims.batch, dims.in_height, dims.in_width, dims.channels},
      {dims.in_height * dims.in_width * dims.channels, dims.in_width * dims.channels, dims.channels, 1});
  desc.output = detail::view<detail::unsigned_sizes_t>(
      output, params.dtypes.dst == data_type_t::none ? params.dtypes.src : params.dtypes.dst,
      {dims.batch, dims.out_height, dims.out_width, dims.channels});
  desc.window[0] = static_cast<int64_t>(dims.kernel_height);
  desc.window[1] = static_cast<int64_t>(dims.kernel_width);
  for (const int axis : {0, 1}) detail::fit_to_output(desc, axis);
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
