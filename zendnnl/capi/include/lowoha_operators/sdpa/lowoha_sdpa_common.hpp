/// @file
/// The parameters of attention.

#pragma once

#include "../../common/zendnnl_global.hpp"

namespace zendnnl::lowoha::sdpa {

enum class mask_type_t : int { none, causal, custom };

enum class sdpa_kernel_t : int32_t { none = -1, flash, bmm, reference };

/// Each tensor has strides for its batch, heads, sequence and depth.
struct sdpa_params {
  int64_t batch = 1;
  int64_t num_heads = 1;
  int64_t seq_len = 0;
  /// Zero means seq_len.
  int64_t kv_seq_len = 0;
  int64_t head_dim = 0;
  int64_t q_stride_b = 0, q_stride_h = 0, q_stride_s = 0, q_stride_d = 1;
  int64_t k_stride_b = 0, k_stride_h = 0, k_stride_s = 0, k_stride_d = 1;
  int64_t v_stride_b = 0, v_stride_h = 0, v_stride_s = 0, v_stride_d = 1;
  int64_t o_stride_b = 0, o_stride_h = 0, o_stride_s = 0, o_stride_d = 1;
  /// 0, 2 or 4.
  int mask_ndims = 0;
  int64_t mask_sizes[4] = {};
  int64_t mask_strides[4] = {};
  /// `causal` is the same as `is_causal`. Whether there is a mask is said by its pointer.
  mask_type_t mask_type = mask_type_t::none;
  /// As in ZenDNN, it is not used.
  int64_t mask_dims[3] = {};
  data_type_t qkv_dt = data_type_t::none;
  /// `none` means qkv_dt.
  data_type_t out_dt = data_type_t::none;
  data_type_t mask_dt = data_type_t::none;
  /// Zero means 1 / sqrt(head_dim).
  double scale = 0;
  /// The first query sees only the first key.
  bool is_causal = false;
  double dropout_p = 0;
  int32_t num_threads = 0;

  // New fields go last, so that positional initialisers keep their meaning. ZenDNN's struct allows none, so
  // its programs cannot depend on the order.

  /// The heads of K and V, which divide num_heads. Zero means num_heads.
  int64_t kv_num_heads = 0;
  /// Whether query i sees only the keys j with |i - j| < sliding_window_size.
  bool sliding_window = false;
  int64_t sliding_window_size = 0;
  /// These three are hints, and change nothing.
  bool is_qk_quant = false;
  bool is_pv_quant = false;
  sdpa_kernel_t kernel = sdpa_kernel_t::none;
};

}  // namespace zendnnl::lowoha::sdpa
