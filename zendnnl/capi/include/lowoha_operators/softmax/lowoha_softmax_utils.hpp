/// @file
/// Describing the shape of a softmax.

#pragma once

#include "lowoha_softmax_common.hpp"

namespace zendnnl::lowoha::softmax {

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

}  // namespace zendnnl::lowoha::softmax
