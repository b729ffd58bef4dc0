/// @file
/// Convolution in the direct API.

#pragma once

#include <vector>

#include "../../operators/common/post_op.hpp"
#include "window.hpp"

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

/// The images are NHWC, and a filter without groups is [KH, KW, Cin, Cout].
inline status_t conv_direct(const void* input, const void* filter, const void* bias, void* output,
                            bool is_weights_const, conv_params& params) {
  const auto view = [](const void* data, data_type_t type, detail::unsigned_sizes_t shape) {
    return detail::view(data, type, shape);
  };
  const conv_dims_t& dims = params.dims;
  const conv_data_types& types = params.dtypes;
  const bool is_depthwise = params.depthwise.is_depthwise;
  const uint64_t groups = is_depthwise ? dims.in_channels : params.depthwise.groups,
                 outputs = dims.out_channels;
  auto desc = detail::blank<zendnnl_conv_desc>();
  status_t status = detail::describe_motion(params, desc);
  if (status != status_t::success) return status;
  if (!detail::is_known("algo", params.algo, conv_algo_t::none, conv_algo_t::reference))
    return status_t::failure;
  if (groups == 0) return detail::invalid("groups", "1 or more", 0);
  if (params.dilation_h == 0 || params.dilation_w == 0) return detail::invalid("dilation", "1 or more", 0);

  desc.input = view(input, types.input, {dims.batch, dims.in_height, dims.in_width, dims.in_channels});
  desc.output = view(output, types.output, {dims.batch, dims.out_height, dims.out_width, outputs});
  if (is_depthwise) {
    desc.filter =
        view(filter, types.filter,
             {dims.filter_height, dims.filter_width, 1, groups * params.depthwise.depth_multiplier});
  } else if (groups > 1) {
    desc.filter =
        view(filter, types.filter,
             {groups, dims.filter_height, dims.filter_width, dims.in_channels / groups, outputs / groups});
  } else {
    desc.filter =
        view(filter, types.filter, {dims.filter_height, dims.filter_width, dims.in_channels, outputs});
  }
  if (bias) desc.bias = view(bias, types.bias, {outputs});
  if (is_weights_const) desc.filter_storage = ZENDNNL_STORAGE_CONSTANT;
  desc.groups = static_cast<int64_t>(groups);
  desc.dilation[0] = params.dilation_h;
  desc.dilation[1] = params.dilation_w;

  std::vector<zendnnl_post_op> post_ops;
  for (const conv_postop& post_op : params.postop_) {
    const uint64_t pixels = dims.batch * dims.out_height * dims.out_width;
    const auto count =
        static_cast<uint64_t>(detail::count_of(detail::view(nullptr, post_op.dtype, post_op.dims)));
    const bool is_whole = post_op.dims.empty() || count == pixels * outputs;
    const auto operand = is_whole ? view(post_op.buff, post_op.dtype, {pixels, outputs})
                                  : view(post_op.buff, post_op.dtype, {count});
    status = detail::append(post_ops, post_op.po_type,
                            detail::alpha_or_default(post_op.po_type, post_op.alpha), post_op.beta, operand);
    if (status != status_t::success) return status;
  }
  desc.post_ops = post_ops.data();
  desc.post_op_count = static_cast<int64_t>(post_ops.size());

  detail::call_t call("conv_direct", 0, [&](detail::fields_t& add) {
    add({{"batch", dims.batch},
         {"in_height", dims.in_height},
         {"in_width", dims.in_width},
         {"in_channels", dims.in_channels},
         {"filter_height", dims.filter_height},
         {"filter_width", dims.filter_width},
         {"out_channels", outputs},
         {"groups", groups},
         {"input_dtype", types.input},
         {"filter_dtype", types.filter},
         {"output_dtype", types.output}});
  });
  return call.hint(params.algo).run(zendnnl_conv, &desc);
}

}  // namespace zendnnl::lowoha::conv
