/// @file
/// Softmax in the direct API.

#pragma once

#include "lowoha_softmax_utils.hpp"

namespace zendnnl::lowoha::softmax {

/// The output may be the input.
inline status_t softmax_direct(const void* input, void* output, softmax_params& params) {
  if (!detail::is_known("ndims", params.ndims, 0, SOFTMAX_MAX_NDIMS) ||
      !detail::is_known("algorithm", params.algorithm, softmax_algo_t::none, softmax_algo_t::reference)) {
    return status_t::failure;
  }
  auto from = detail::view<detail::unsigned_sizes_t>(input, params.src_dt, {params.batch, params.axis_dim});
  if (params.ndims > 0) from.rank = params.ndims;
  for (int i = 0; i < params.ndims; ++i) from.shape[i] = static_cast<int64_t>(params.shape[i]);
  zendnnl_softmax_desc desc{
      sizeof desc, from, from, params.axis, params.log_softmax, params.softmin, ZENDNNL_ACCURACY_PRECISE};
  desc.output.data = output;
  desc.output.data_type = static_cast<int>(params.dst_dt);
  detail::call_t call("softmax_direct", params.num_threads, [&](detail::fields_t& add) {
    add({{"batch", params.batch},
         {"axis_dim", params.axis_dim},
         {"axis", params.axis},
         {"log_softmax", params.log_softmax},
         {"softmin", params.softmin},
         {"src_dt", params.src_dt},
         {"dst_dt", params.dst_dt}});
  });
  return call.hint(params.algorithm).run(zendnnl_softmax, &desc);
}

}  // namespace zendnnl::lowoha::softmax
