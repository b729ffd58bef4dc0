/// @file
/// The parameters of a convolution.

#pragma once

#include <vector>

#include "../../operators/common/post_op.hpp"

namespace zendnnl::lowoha::conv {

/// A hint.
enum class conv_algo_t : int {
  none = -1,
  dynamic_dispatch = 0,
  aocl_dlp_blocked = 1,
  onednn_blocked = 2,
  aocl_dlp = 4,
  onednn = 5,
  auto_tuner = 8,
  reference = 9,
};

/// The back end that it hints at.
inline zendnnl_backend backend_of(conv_algo_t algo) {
  if (algo == conv_algo_t::onednn || algo == conv_algo_t::onednn_blocked) return ZENDNNL_BACKEND_ONEDNN;
  return algo == conv_algo_t::auto_tuner ? ZENDNNL_BACKEND_AUTO : ZENDNNL_BACKEND_NATIVE;
}

struct conv_dims_t {
  uint64_t batch = 0;
  uint64_t in_height = 0;
  uint64_t in_width = 0;
  uint64_t in_channels = 0;
  uint64_t filter_height = 0;
  uint64_t filter_width = 0;
  uint64_t out_channels = 0;
  uint64_t out_height = 0;
  uint64_t out_width = 0;
};

struct conv_data_types {
  data_type_t input = data_type_t::none;
  data_type_t filter = data_type_t::none;
  data_type_t bias = data_type_t::none;
  data_type_t output = data_type_t::none;
};

/// A depthwise filter is [KH, KW, Cin, multiplier], and any other with groups [G, KH, KW, Cin / G, Cout / G].
struct depthwise_params {
  uint32_t groups = 1;
  bool is_depthwise = false;
  uint32_t depth_multiplier = 1;
};

/// An operand has the output's shape, unless its dims give one value, or one for each channel.
struct conv_postop {
  post_op_type_t po_type = post_op_type_t::none;
  void* buff = nullptr;
  data_type_t dtype = data_type_t::none;
  std::vector<int64_t> dims;
  float alpha = 0;
  float beta = 0;
};

struct conv_params {
  uint32_t stride_h = 1, stride_w = 1;
  uint32_t pad_top = 0, pad_left = 0, pad_bottom = 0, pad_right = 0;
  uint32_t dilation_h = 1, dilation_w = 1;
  depthwise_params depthwise;
  char data_format[8] = "NHWC";
  conv_dims_t dims;
  conv_algo_t algo = conv_algo_t::none;
  conv_data_types dtypes;
  std::vector<conv_postop> postop_;
};

}  // namespace zendnnl::lowoha::conv
