/// @file
/// The parameters of a norm.

#pragma once

#include "../../memory/memory_utils.hpp"

namespace zendnnl::lowoha::normalization {

enum class norm_type_t : int { NONE = -1, LAYER_NORM, BATCH_NORM, RMS_NORM, FUSED_ADD_RMS_NORM };

/// A hint.
enum class norm_algo_t : int { none = -1, dynamic_dispatch, reference };

/// The data is [batch, norm_size], or for a batch norm [batch, num_channels, norm_size].
struct norm_params {
  norm_type_t norm_type = norm_type_t::NONE;
  uint64_t batch = 0;
  uint64_t norm_size = 0;
  uint64_t num_channels = 0;
  float epsilon = 1e-5f;
  bool use_scale = false;
  /// The RMS norms ignore it.
  bool use_shift = false;
  data_type_t src_dt = data_type_t::none;
  data_type_t dst_dt = data_type_t::none;
  data_type_t gamma_dt = data_type_t::f32;
  data_type_t beta_dt = data_type_t::f32;
  norm_algo_t algorithm = norm_algo_t::none;
  int32_t num_threads = 0;
  /// A call sets it.
  data_type_t accum_type = data_type_t::f32;
};

}  // namespace zendnnl::lowoha::normalization
