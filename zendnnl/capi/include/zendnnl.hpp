/// @file
/// ZenDNN's direct and object APIs, for C++17. They are a thin layer over zendnnl.h.

#pragma once

#include "lowoha_operators/conv/lowoha_conv.hpp"
#include "lowoha_operators/embedding_bag/lowoha_embedding_bag.hpp"
#include "lowoha_operators/matmul/lowoha_matmul.hpp"
#include "lowoha_operators/normalization/lowoha_normalization.hpp"
#include "lowoha_operators/pooling/lowoha_pooling.hpp"
#include "lowoha_operators/reorder/lowoha_reorder.hpp"
#include "lowoha_operators/sdpa/lowoha_sdpa.hpp"
#include "lowoha_operators/softmax/lowoha_softmax.hpp"
#include "operators/compare/compare_operator.hpp"
#include "operators/embag/embag_operator.hpp"
#include "operators/matmul/matmul_operator.hpp"
#include "operators/reorder/reorder_operator.hpp"
#include "operators/sdpa/sdpa_encoder_operator.hpp"
#include "zendnnl_version.hpp"

/// The names that the object API needs.
namespace zendnnl::interface {

using common::bfloat16_t;
using common::data_type_t;
using common::float16_t;
using error_handling::exception_t;
using error_handling::status_t;
using memory::quant_granularity_t;
using memory::quant_subtype_t;
using memory::quant_type_t;
using memory::tensor_layout_t;
using memory::tensor_t;
using ops::binary_add_params_t;
using ops::binary_mul_params_t;
using ops::clip_params_t;
using ops::compare_context_t;
using ops::compare_operator_t;
using ops::compare_stats_t;
using ops::elu_params_t;
using ops::embag_algo_t;
using ops::embag_context_t;
using ops::embag_operator_t;
using ops::leaky_relu_params_t;
using ops::matmul_context_t;
using ops::matmul_operator_t;
using ops::post_op_t;
using ops::post_op_type_t;
using ops::reorder_context_t;
using ops::reorder_operator_t;
using ops::sdpa_encoder_context_t;
using ops::sdpa_encoder_operator_t;
using ops::swish_params_t;

}  // namespace zendnnl::interface
