/// @file
/// The parameters of a matmul.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "../../memory/memory_utils.hpp"
#include "../../operators/common/post_op.hpp"
#include "../../operators/matmul/matmul_config.hpp"

using matmul_algo_t = zendnnl::ops::matmul_algo_t;

namespace zendnnl::lowoha::matmul {

struct matmul_data_types {
  data_type_t src = data_type_t::none;
  data_type_t wei = data_type_t::none;
  data_type_t dst = data_type_t::none;
  /// `none` means f32.
  data_type_t bias = data_type_t::none;
  /// What a float source is quantised to: s8 or u8.
  data_type_t compute = data_type_t::none;
};

struct matmul_post_op {
  post_op_type_t po_type = post_op_type_t::none;
  void* buff = nullptr;
  /// `none` means f32.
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
  /// 0 to 2, which are all alike: no copy of the weights is kept.
  int32_t weight_cache_type = 2;
  /// Not in ZenDNN: the values of K in a group of the source's and the weights' tables, so that the last
  /// group may be short. With 0, the groups divide K evenly.
  int64_t group_size = 0;
  /// It is not used: the weights are never repacked in their buffer.
  size_t wei_buffer_capacity_bytes = 0;
};

}  // namespace zendnnl::lowoha::matmul
