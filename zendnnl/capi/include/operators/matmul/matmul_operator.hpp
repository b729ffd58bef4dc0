/// @file
/// Matmul in the object API.

#pragma once

#include <deque>
#include <string>
#include <vector>

#include "../../lowoha_operators/matmul/product.hpp"
#include "../common/operator.hpp"

namespace zendnnl::ops {

/// It has the parameter "weights", and may have "bias".
class matmul_context_t final : public op_context_t<matmul_context_t> {
 public:
  matmul_context_t& set_alpha(float value) { return set(alpha_, value); }
  float get_alpha() const { return alpha_; }
  matmul_context_t& set_beta(float value) { return set(beta_, value); }
  float get_beta() const { return beta_; }

 private:
  friend op_context_t;
  bool is_complete() const { return has_params({"weights"}); }

  float alpha_ = 1;
  float beta_ = 0;
};

/// From "matmul_input", and the operands of binary post-ops, to "matmul_output". The output's scale
/// multiplies.
class matmul_operator_t final : public operator_t<matmul_operator_t, matmul_context_t> {
 private:
  friend operator_t;
  static constexpr const char* kind = "matmul_operator";

  status_t run(const detail::call_t& call) const {
    if (!has_tensors({"matmul_input"}, "matmul_output")) return status_t::op_bad_io;
    const tensor_t &input = inputs_.at("matmul_input"), &weights = context_.param("weights"),
                   &output = outputs_.at("matmul_output");
    detail::product_t product;
    product.desc.a = input.view();
    product.desc.b = weights.view();
    product.desc.c = output.view();
    product.desc.bias = context_.view("bias");
    product.alpha = context_.get_alpha();
    product.desc.beta = context_.get_beta();
    // ZenDNN keeps a packed copy only with its "blocked" kernels, which are its default for one matrix.
    const bool is_kept =
        forced_kernel_.empty() ? weights.get_dim() == 2 : forced_kernel_.find("blocked") != std::string::npos;
    if (is_kept && caches_) product.desc.b_storage = ZENDNNL_STORAGE_CONSTANT;
    if (weights.is_blocked()) product.desc.b_storage |= ZENDNNL_STORAGE_PREPACKED;

    std::deque<tensor_t> scaled_operands;
    for (const post_op_t& post_op : context_.get_post_op()) {
      const status_t status = append(product, post_op, scaled_operands);
      if (status != status_t::success) return status;
    }
    product.quantize({input.scale_view(), weights.scale_view(), output.scale_view(), input.zero_view(),
                      weights.zero_view(), output.zero_view()},
                     data_type_t::none, false);
    product.finish();
    return call.run(zendnnl_matmul, &product.desc);
  }

  status_t append(detail::product_t& product, const post_op_t& post_op,
                  std::deque<tensor_t>& scaled_operands) const {
    const auto function = [&](float alpha, float beta = 0) {
      return detail::append(product.post_ops, post_op.type, alpha, beta, {});
    };
    const auto binary = [&](const auto& params) {
      if (!detail::are_complete(inputs_, {params.tensor_name.c_str()})) return status_t::op_bad_io;
      zendnnl_tensor operand = view(params.tensor_name);
      if (params.scale != 1) {
        const tensor_t& scaled = scaled_operands.emplace_back()
                                     .set_size(inputs_.at(params.tensor_name).get_size())
                                     .set_storage()
                                     .create();
        const zendnnl_elementwise_desc desc{
            sizeof desc, ZENDNNL_ELTWISE_LINEAR, params.scale, 0, ZENDNNL_ACCURACY_PRECISE, operand, {},
            {},          scaled.view()};
        const detail::call_t call("scaling an operand", 1, [](detail::fields_t&) {});
        if (const status_t status = call.run(zendnnl_elementwise, &desc); status != status_t::success)
          return status;
        operand = desc.output;
      }
      return detail::append(product.post_ops, post_op.type, 0, 0, operand);
    };
    switch (post_op.type) {
      case post_op_type_t::elu:
        return function(post_op.elu_params.alpha);
      case post_op_type_t::leaky_relu:
        return function(post_op.leaky_relu_params.nslope);
      case post_op_type_t::swish:
        return function(post_op.swish_params.scale);
      case post_op_type_t::clip:
        return function(post_op.clip_params.lower, post_op.clip_params.upper);
      case post_op_type_t::binary_add:
        return binary(post_op.binary_add_params);
      case post_op_type_t::binary_mul:
        return binary(post_op.binary_mul_params);
      default:
        return function(0);
    }
  }
};

}  // namespace zendnnl::ops
