/// @file
/// The parameters of a softmax.

#pragma once

#include "../../common/zendnnl_global.hpp"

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

}  // namespace zendnnl::lowoha::softmax
