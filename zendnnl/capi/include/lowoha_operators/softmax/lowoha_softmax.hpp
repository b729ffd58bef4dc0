/// @file
/// Softmax in the direct API.

#pragma once

#include "../../common/c_api.hpp"

namespace zendnnl::lowoha::softmax {

inline constexpr int SOFTMAX_MAX_NDIMS = 5;

/// A hint.
enum class softmax_algo_t : int { none = -1, dynamic_dispatch, onednn, reference };

/// The back end that it hints at.
inline zendnnl_backend backend_of(softmax_algo_t algo) {
  return algo == softmax_algo_t::onednn ? ZENDNNL_BACKEND_ONEDNN : ZENDNNL_BACKEND_NATIVE;
}

/// With no `ndims`, the data is [batch, axis_dim].
struct softmax_params {
  uint64_t batch = 1;
  uint64_t axis_dim = 0;
  int axis = -1;
  bool log_softmax = false;
  bool softmin = false;
  data_type_t src_dt = data_type_t::none;
  data_type_t dst_dt = data_type_t::none;
  softmax_algo_t algorithm = softmax_algo_t::none;
  int32_t num_threads = 0;
  uint64_t shape[SOFTMAX_MAX_NDIMS] = {};
  int ndims = 0;
};

/// Fills the fields that give the shape.
inline status_t setup_softmax_shape(softmax_params& params, const uint64_t* shape, int ndims, int axis) {
  if (!shape) return detail::invalid("shape", "a pointer", "NULL");
  if (!detail::is_known("ndims", ndims, 1, SOFTMAX_MAX_NDIMS) ||
      !detail::is_known("axis", axis, -ndims, ndims - 1))
    return status_t::failure;
  const int along = (axis + ndims) % ndims;
  params.batch = 1;
  for (int i = 0; i < ndims; ++i) {
    params.shape[i] = shape[i];
    if (i != along) params.batch *= shape[i];
  }
  params.axis_dim = shape[along];
  params.axis = axis;
  params.ndims = ndims;
  return status_t::success;
}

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
