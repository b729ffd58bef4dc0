/// @file
/// Matmul in the object API.

#pragma once

#include <deque>
#include <optional>

#include "../../lowoha_operators/matmul/product.hpp"
#include "../../memory/dense_copy.hpp"
#include "../common/operator.hpp"
#include "matmul_config.hpp"
#include "matmul_context.hpp"

namespace zendnnl::ops {

/// From "matmul_input", and the operands of binary post-ops, to "matmul_output". The output's scale
/// multiplies.
class matmul_operator_t final : public operator_t<matmul_operator_t, matmul_context_t> {
 private:
  friend operator_t;
  static constexpr const char* kind = "matmul_operator";

  /// They last until the product is done.
  using copies_t = std::deque<tensor_t>;

  status_t run(detail::call_t& call) const {
    if (!has_tensors({"matmul_input"}, "matmul_output")) return status_t::op_bad_io;
    const tensor_t &input = inputs().at("matmul_input"), &weights = context().param("weights"),
                   &output = outputs().at("matmul_output");
    detail::product_t product;
    copies_t copies;
    const std::optional<tensor_t> bias = context().get_param("bias");
    if (!view_whole(input, copies, product.desc.a) || !view_whole(weights, copies, product.desc.b) ||
        (bias && !view_whole(*bias, copies, product.desc.bias))) {
      return status_t::failure;
    }
    product.desc.c = output.view();
    product.alpha = context().get_alpha();
    product.desc.beta = context().get_beta();
    product.desc.group_size = context().get_group_size();
    if (weights.get_dim() == 2) product.desc.b_storage = ZENDNNL_STORAGE_CONSTANT;
    if (weights.is_blocked()) product.desc.b_storage |= ZENDNNL_STORAGE_PREPACKED;

    for (const post_op_t& post_op : context().get_post_op()) {
      const status_t status = append(product, post_op, copies);
      if (status != status_t::success) return status;
    }
    product.quantize({input.scale_view(), weights.scale_view(), output.scale_view(), input.zero_view(),
                      weights.zero_view(), output.zero_view()},
                     data_type_t::none, false);
    product.finish();
    if (get_forced_kernel().empty()) call.hint(matmul_config_t::instance().hint(output.get_dim() > 2));
    return call.run(zendnnl_matmul, &product.desc);
  }

  /// A view with all of a tensor's sizes, of a copy if the tensor is broadcast or has no dense lines. It
  /// fails if there is no memory for that.
  static bool view_whole(const tensor_t& tensor, copies_t& copies, zendnnl_tensor& view) {
    const bool is_readable = tensor.is_blocked() || detail::has_dense_lines(tensor);
    const tensor_t& whole = is_readable ? tensor : copies.emplace_back(detail::dense_copy(tensor));
    view = whole.view();
    return whole.check();
  }

  status_t append(detail::product_t& product, const post_op_t& post_op, copies_t& copies) const {
    const auto function = [&](float alpha, float beta = 0) {
      return detail::append(product.post_ops, post_op.type, alpha, beta, {});
    };
    const auto binary = [&](const auto& params) {
      if (!detail::are_complete(inputs(), {params.tensor_name.c_str()})) return status_t::op_bad_io;
      zendnnl_tensor operand = view(params.tensor_name);
      if (params.scale != 1) {
        const tensor_t& scaled =
            copies.emplace_back()
                .set_size(tensor_t::index_vec_type(operand.shape, operand.shape + operand.rank))
                .set_storage()
                .create();
        if (!scaled.check()) return status_t::failure;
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

namespace zendnnl::interface {
using ops::matmul_operator_t;
}  // namespace zendnnl::interface
