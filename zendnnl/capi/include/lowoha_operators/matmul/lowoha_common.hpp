/// @file
/// The parameters of a matmul.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "../../operators/common/post_op.hpp"

namespace zendnnl::ops {

/// ZenDNN's back ends. A choice among them is a hint.
enum class matmul_algo_t : int32_t {
  none = -1,
  dynamic_dispatch,
  aocl_dlp_blocked,
  onednn_blocked,
  libxsmm_blocked,
  aocl_dlp,
  onednn,
  libxsmm,
  batched_sgemm,
  auto_tuner,
  reference,
  native_gemm,
  native_brgemm,
  algo_count,
};

/// The back end that it hints at.
inline zendnnl_backend backend_of(matmul_algo_t algo) {
  if (algo == matmul_algo_t::onednn || algo == matmul_algo_t::onednn_blocked) return ZENDNNL_BACKEND_ONEDNN;
  if (algo == matmul_algo_t::libxsmm || algo == matmul_algo_t::libxsmm_blocked)
    return ZENDNNL_BACKEND_LIBXSMM;
  if (algo == matmul_algo_t::batched_sgemm) return ZENDNNL_BACKEND_AMDBLIS;
  return algo == matmul_algo_t::auto_tuner ? ZENDNNL_BACKEND_AUTO : ZENDNNL_BACKEND_NATIVE;
}

}  // namespace zendnnl::ops

using matmul_algo_t = zendnnl::ops::matmul_algo_t;

namespace zendnnl::lowoha::matmul {

struct matmul_data_types {
  data_type_t src = data_type_t::none;
  data_type_t wei = data_type_t::none;
  data_type_t dst = data_type_t::none;
  data_type_t bias = data_type_t::none;
  /// What a float source is quantised to: s8 or u8.
  data_type_t compute = data_type_t::none;
};

struct matmul_post_op {
  post_op_type_t po_type = post_op_type_t::none;
  void* buff = nullptr;
  data_type_t dtype = data_type_t::none;
  std::vector<int64_t> dims;
  /// Zero means 0.01 for leaky_relu, and 1 for swish and elu.
  float alpha = 0;
  float beta = 0;
  /// -1 means dense.
  int leading_dim = -1;
};

struct matmul_quantization_params_t {
  struct matmul_quant_t {
    const void* buff = nullptr;
    data_type_t dt = data_type_t::none;
    std::vector<int64_t> dims;
  };

  matmul_quant_t src_scale;
  matmul_quant_t wei_scale;
  /// It multiplies.
  matmul_quant_t dst_scale;
  matmul_quant_t src_zp;
  matmul_quant_t wei_zp;
  matmul_quant_t dst_zp;
};

/// Strides count elements, and -1 means that one matrix follows another.
struct matmul_batch_params_t {
  int Batch_A = 1;
  int Batch_B = 1;
  size_t batch_stride_src = static_cast<size_t>(-1);
  size_t batch_stride_wei = static_cast<size_t>(-1);
  size_t batch_stride_dst = static_cast<size_t>(-1);
};

struct pack_format {
  /// 1 means GGML's blocks: Q8_0 with s8 weights, and Q4_0 with s4.
  int pack_format_b = 0;
};

struct matmul_params {
  matmul_data_types dtypes;
  std::vector<matmul_post_op> postop_;
  matmul_quantization_params_t quant_params;
  char mem_format_a = 'n';
  /// 'r' for prepacked weights.
  char mem_format_b = 'n';
  matmul_algo_t lowoha_algo = matmul_algo_t::none;
  int32_t num_threads = 0;
  /// A label for the log.
  std::string plugin_op;
  bool dynamic_quant = false;
  pack_format packing;
  uint32_t total_matmul = 0;
  uint32_t active_matmul = 0;
  /// 0 keeps these weights out of the cache.
  int32_t weight_cache_type = 2;
};

}  // namespace zendnnl::lowoha::matmul
