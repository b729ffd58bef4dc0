/// @file
/// Post-ops.

#pragma once

#include <string>
#include <utility>
#include <vector>

#include "../../common/zendnnl_global.hpp"

namespace zendnnl::ops {

/// What a post-op computes. `pooling` is only a name.
enum class post_op_type_t : int {
  none,
  elu,
  relu,
  leaky_relu,
  gelu_tanh,
  gelu_erf,
  sigmoid,
  swish,
  tanh,
  softmax,
  pooling,
  square,
  abs,
  sqrt,
  exp,
  log,
  clip,
  binary_add,
  binary_mul,
  mish,
};

struct elu_params_t {
  float alpha = 1;
};

struct leaky_relu_params_t {
  float nslope = 0;
};

struct swish_params_t {
  float scale = 1;
};

struct clip_params_t {
  float lower = -0.5f;
  float upper = 0.5f;
};

/// The scale multiplies the operand. A context appends a number to the name.
struct binary_add_params_t {
  float scale = 1;
  std::string tensor_name = "binary_add_tensor_";
};

/// The scale multiplies the operand. A context appends a number to the name.
struct binary_mul_params_t {
  float scale = 1;
  std::string tensor_name = "binary_mul_tensor_";
};

/// A post-op of the object API. A binary one starts with the default name, whatever its parameters say.
struct post_op_t {
  post_op_t(post_op_type_t kind = post_op_type_t::none) : type(kind) {}
  post_op_t(elu_params_t params) : type(post_op_type_t::elu), elu_params(params) {}
  post_op_t(leaky_relu_params_t params) : type(post_op_type_t::leaky_relu), leaky_relu_params(params) {}
  post_op_t(swish_params_t params) : type(post_op_type_t::swish), swish_params(params) {}
  post_op_t(clip_params_t params) : type(post_op_type_t::clip), clip_params(params) {}
  post_op_t(const binary_add_params_t& params)
      : type(post_op_type_t::binary_add), binary_add_params{params.scale} {}
  post_op_t(const binary_mul_params_t& params)
      : type(post_op_type_t::binary_mul), binary_mul_params{params.scale} {}

  /// The name of a post-op's type.
  static std::string post_op_info(const post_op_t& post_op);

  post_op_type_t type;
  elu_params_t elu_params;
  leaky_relu_params_t leaky_relu_params;
  swish_params_t swish_params;
  clip_params_t clip_params;
  binary_add_params_t binary_add_params;
  binary_mul_params_t binary_mul_params;
};

}  // namespace zendnnl::ops

namespace zendnnl::detail {

struct post_op_info_t {
  const char* name;
  zendnnl_algorithm algorithm;
  /// What an alpha of zero stands for in the direct API.
  float default_alpha;
};

inline post_op_info_t info_of(post_op_type_t type) {
  static constexpr post_op_info_t infos[] = {
      {"none", 0, 0},
      {"elu", ZENDNNL_ELTWISE_ELU, 1},
      {"relu", ZENDNNL_ELTWISE_RELU, 0},
      {"leaky_relu", ZENDNNL_ELTWISE_RELU, 0.01f},
      {"gelu_tanh", ZENDNNL_ELTWISE_GELU_TANH, 0},
      {"gelu_erf", ZENDNNL_ELTWISE_GELU_ERF, 0},
      {"sigmoid", ZENDNNL_ELTWISE_LOGISTIC, 0},
      {"swish", ZENDNNL_ELTWISE_SWISH, 1},
      {"tanh", ZENDNNL_ELTWISE_TANH, 0},
      {"softmax", ZENDNNL_SOFTMAX_OF_ROWS, 0},
      {"pooling", 0, 0},
      {"square", ZENDNNL_ELTWISE_SQUARE, 0},
      {"abs", ZENDNNL_ELTWISE_ABS, 0},
      {"sqrt", ZENDNNL_ELTWISE_SQRT, 0},
      {"exp", ZENDNNL_ELTWISE_EXP, 0},
      {"log", ZENDNNL_ELTWISE_LOG, 0},
      {"clip", ZENDNNL_ELTWISE_CLIP, 0},
      {"binary_add", ZENDNNL_BINARY_ADD, 0},
      {"binary_mul", ZENDNNL_BINARY_MUL, 0},
      {"mish", ZENDNNL_ELTWISE_MISH, 0},
  };
  const auto index = static_cast<size_t>(type);
  return index < std::size(infos) ? infos[index] : post_op_info_t{"unknown", 0, 0};
}

inline float alpha_or_default(post_op_type_t type, float alpha) {
  return alpha == 0 ? info_of(type).default_alpha : alpha;
}

inline status_t append(std::vector<zendnnl_post_op>& post_ops, post_op_type_t type, float alpha, float beta,
                       const zendnnl_tensor& operand) {
  if (!is_known("post-op", type, post_op_type_t::none, post_op_type_t::mish)) return status_t::failure;
  if (type == post_op_type_t::pooling) return refuse(status_t::unimplemented, "unsupported post-op: pooling");
  if (type == post_op_type_t::relu) alpha = 0;
  if (type == post_op_type_t::clip && alpha > beta) std::swap(alpha, beta);
  if (type != post_op_type_t::none) post_ops.push_back({info_of(type).algorithm, alpha, beta, operand, {}});
  return status_t::success;
}

}  // namespace zendnnl::detail

inline std::string zendnnl::ops::post_op_t::post_op_info(const post_op_t& post_op) {
  return detail::info_of(post_op.type).name;
}

namespace zendnnl::interface {
using ops::binary_add_params_t;
using ops::binary_mul_params_t;
using ops::clip_params_t;
using ops::elu_params_t;
using ops::leaky_relu_params_t;
using ops::post_op_t;
using ops::post_op_type_t;
using ops::swish_params_t;
}  // namespace zendnnl::interface
