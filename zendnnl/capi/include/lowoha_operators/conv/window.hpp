/// @file
/// What convolution and pooling share.

#pragma once

#include <algorithm>
#include <string>

#include "../../common/c_api.hpp"

namespace zendnnl::detail {

/// Copies the strides and the padding, and checks the order of the axes.
template <typename Params, typename Desc>
status_t describe_motion(const Params& params, Desc& desc) {
  const std::string format(params.data_format,
                           std::find(params.data_format, std::end(params.data_format), '\0'));
  if (format != "NHWC")
    return refuse(status_t::unimplemented, "unsupported data_format: expected NHWC, found ", format);
  if (params.stride_h == 0 || params.stride_w == 0) return invalid("strides", "1 or more", 0);
  desc.strides[0] = params.stride_h;
  desc.strides[1] = params.stride_w;
  const uint32_t padding[] = {params.pad_top, params.pad_bottom, params.pad_left, params.pad_right};
  std::copy_n(padding, 4, desc.padding);
  return status_t::success;
}

}  // namespace zendnnl::detail
