/// @file
/// Norms in the direct API.

#pragma once

#include "lowoha_normalization_common.hpp"

namespace zendnnl::lowoha::normalization {

/// The output may be the input. The running statistics are f32, and the residual has the input's type.
inline status_t normalization_direct(const void* input, void* output, const void* gamma, const void* beta,
                                     const void* running_mean, const void* running_var, void* residual,
                                     norm_params& params) {
  const norm_type_t type = params.norm_type;
  if (!detail::is_known("norm_type", type, norm_type_t::LAYER_NORM, norm_type_t::FUSED_ADD_RMS_NORM) ||
      !detail::is_known("algorithm", params.algorithm, norm_algo_t::none, norm_algo_t::reference)) {
    return status_t::failure;
  }
  params.accum_type = data_type_t::f32;
  const bool is_batch = type == norm_type_t::BATCH_NORM,
             is_rms = !is_batch && type != norm_type_t::LAYER_NORM;
  const auto whole = [&](const void* data, data_type_t of) {
    return detail::view<detail::unsigned_sizes_t>(
        data, of, {params.batch, is_batch ? params.num_channels : 1, params.norm_size});
  };
  const auto line = [&](const void* data, data_type_t of, bool is_used = true) {
    return is_used ? detail::view<detail::unsigned_sizes_t>(
                         data, of, {is_batch ? params.num_channels : params.norm_size})
                   : zendnnl_tensor{};
  };
  const zendnnl_tensor from = whole(input, params.src_dt), to = whole(output, params.dst_dt);
  const zendnnl_tensor scale = line(gamma, params.gamma_dt, params.use_scale),
                       shift = line(beta, params.beta_dt, params.use_shift && !is_rms);

  const detail::call_t call("normalization_direct", params.num_threads, [&](detail::fields_t& add) {
    add({{"norm_type", static_cast<int>(type)},
         {"batch", params.batch},
         {"norm_size", params.norm_size},
         {"num_channels", params.num_channels},
         {"epsilon", params.epsilon},
         {"src_dt", params.src_dt},
         {"dst_dt", params.dst_dt}});
  });
  if (is_batch) {
    const zendnnl_batch_norm_desc desc{sizeof desc,
                                       from,
                                       to,
                                       1,
                                       params.epsilon,
                                       line(running_mean, data_type_t::f32),
                                       line(running_var, data_type_t::f32),
                                       scale,
                                       shift};
    return call.run(zendnnl_batch_norm, &desc);
  }
  const zendnnl_tensor sum =
      type == norm_type_t::FUSED_ADD_RMS_NORM ? whole(residual, params.src_dt) : zendnnl_tensor{};
  const zendnnl_norm_desc desc{sizeof desc, from, to, is_rms, params.epsilon, scale, shift, sum};
  return call.run(zendnnl_norm, &desc);
}

}  // namespace zendnnl::lowoha::normalization
