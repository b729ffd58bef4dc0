/// @file
/// Matmul in the direct API.

#pragma once

#include <string>

#include "../../operators/matmul/matmul_context.hpp"
#include "group_matmul.hpp"
#include "lowoha_matmul_utils.hpp"
#include "product.hpp"
#include "routed_moe/routed_moe.hpp"

namespace zendnnl::lowoha::matmul {

/// dst = post_ops(alpha * op(src) op(weight) + beta * dst + bias), where op(src) is M x K and op(weight) is K
/// x N.
inline status_t matmul_direct(char layout, bool transA, bool transB, int M, int N, int K, float alpha,
                              const void* src, int lda, const void* weight, int ldb, const void* bias,
                              float beta, void* dst, int ldc, bool is_weights_const,
                              const matmul_batch_params_t& batch_params, const matmul_params& params) {
  detail::product_t product;
  const status_t status = product.describe({layout, transA, transB, M, N, K, alpha, src, lda, weight, ldb,
                                            bias, beta, dst, ldc, is_weights_const, batch_params},
                                           params);
  if (status != status_t::success) return status;

  detail::call_t call("matmul_direct", params.num_threads, [&](detail::fields_t& add) {
    std::string post_ops, post_op_types;
    for (const matmul_post_op& post_op : params.postop_) {
      post_ops += (post_ops.empty() ? "" : ":") + std::string(detail::info_of(post_op.po_type).name);
      if (post_op.buff) post_op_types += (post_op_types.empty() ? "" : ":") + dtype_info(post_op.dtype);
    }
    add({{"M", M},
         {"N", N},
         {"K", K},
         {"alpha", alpha},
         {"beta", beta},
         {"lda", lda},
         {"ldb", ldb},
         {"ldc", ldc},
         {"transA", transA},
         {"transB", transB},
         {"input_dtype", params.dtypes.src},
         {"weight_dtype", params.dtypes.wei},
         {"output_dtype", params.dtypes.dst},
         {"bias_dtype", params.dtypes.bias},
         {"bias", bias != nullptr},
         {"is_weights_const", is_weights_const},
         {"post_op", post_ops.empty() ? "none" : post_ops},
         {"post_op_dtype", post_op_types.empty() ? "none" : post_op_types},
         {"Batch_A", batch_params.Batch_A},
         {"Batch_B", batch_params.Batch_B},
         {"plugin_op", params.plugin_op},
         {"dynamic_quant", params.dynamic_quant}});
  });
  const bool is_batch = batch_params.Batch_A > 1 || batch_params.Batch_B > 1;
  call.hint(params.lowoha_algo == matmul_algo_t::none ? matmul_config_t::instance().hint(is_batch)
                                                      : params.lowoha_algo);
  return call.run(zendnnl_matmul, &product.desc);
}

// These have nothing to clear: no copy of the weights, and nothing derived from them, outlasts a call.
inline void clear_matmul_weight_caches() {}
inline void clear_matmul_aocl_weight_caches() {}
inline void clear_matmul_aocl_postop_metadata_cache() {}
inline void clear_matmul_onednn_weight_caches() {}
inline void clear_matmul_native_weight_caches() {}
inline void clear_grp_matmul_weight_caches() {}

}  // namespace zendnnl::lowoha::matmul
