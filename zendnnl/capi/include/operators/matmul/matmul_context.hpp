/// @file
/// The weights and the options of a matmul in the object API.

#pragma once

#include "../common/operator_context.hpp"

namespace zendnnl::ops {

/// It has the parameter "weights", and may have "bias".
class matmul_context_t final : public op_context_t<matmul_context_t> {
 public:
  matmul_context_t& set_alpha(float value) { return set(alpha_, value); }
  float get_alpha() const { return alpha_; }
  matmul_context_t& set_beta(float value) { return set(beta_, value); }
  float get_beta() const { return beta_; }

  /// Not in ZenDNN: the values of K in a group of the input's and the weights' tables, so that the last group
  /// may be short. With 0, the groups divide K evenly.
  matmul_context_t& set_group_size(int64_t value) { return set(group_size_, value); }
  int64_t get_group_size() const { return group_size_; }

 private:
  friend op_context_t;

  void mix_settings(detail::hasher_t& mix) const override {
    op_context_t::mix_settings(mix);
    mix(alpha_, beta_, group_size_);
  }

  bool is_complete() const { return has_params({"weights"}); }

  float alpha_ = 1;
  float beta_ = 0;
  int64_t group_size_ = 0;
};

}  // namespace zendnnl::ops

namespace zendnnl::interface {
using ops::matmul_context_t;
}  // namespace zendnnl::interface
