/// @file
/// Convolution in the direct API.

#pragma once

#include <vector>

#include "lowoha_conv_common.hpp"
#include "window.hpp"

namespace zendnnl::lowoha::conv {

/// The images are NHWC, and a filter without groups is [KH, KW, Cin, Cout].
inline status_t conv_direct(const void* input, const void* filter, const void* bias, void* output,
                            bool is_weights_const, conv_params& params) {
  // As in ZenDNN, the input's type is the only one that must be set.
  const auto view = [&](const void* data, data_type_t type, detail::unsigned_sizes_t shape) {
    return detail::view(data, type == data_type_t::none ? params.dtypes.input : type, shape);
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
