/// @file
/// The parameters of the stages that may follow a group of products.

#pragma once

#include <cstdint>
#include <vector>

#include "../lowoha_common.hpp"

namespace zendnnl::lowoha::matmul {

/// output[t] is the sum over k of topk_weights[t * topk + k] times the row at row_ptrs[t * topk + k].
struct group_matmul_moe_postop_params {
  int num_tokens = 0;
  int topk = 0;
  void* output = nullptr;
  int ldc_output = 0;
  const float* topk_weights = nullptr;
  bool skip_weighted = false;
  const void** row_ptrs = nullptr;
};

enum class grp_matmul_gated_act_t : int { none, silu_and_mul, gelu_and_mul, swiglu_oai_mul };

struct grp_matmul_gated_act_params {
  grp_matmul_gated_act_t act = grp_matmul_gated_act_t::none;
};

/// The down projections. Without `dst_down`, each result replaces its source.
struct grp_matmul_fused_moe_params {
  struct down_weight_quant_t {
    const void* buff = nullptr;
    data_type_t dt = data_type_t::none;
    std::vector<int64_t> dims;
  };

  std::vector<const void*> down_weight;
  std::vector<int> N_down;
  std::vector<int> ldb_down;
  std::vector<const void*> bias_down;
  data_type_t bias_dt_down = data_type_t::none;
  std::vector<down_weight_quant_t> down_scale;
  std::vector<down_weight_quant_t> down_zp;
  std::vector<void*> dst_down;
  std::vector<int> ldc_down;
  /// It is not used: the weights are never repacked in their buffer.
  size_t down_wei_buffer_capacity_bytes = 0;
};

/// There is nothing to free: what passes between the stages lasts for one call.
inline void clear_fused_moe_scratch() {}

}  // namespace zendnnl::lowoha::matmul
