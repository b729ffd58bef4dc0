/// @file
/// The operands and the options of attention in the object API.

#pragma once

#include "../common/operator_context.hpp"

namespace zendnnl::ops {

/// It has the parameters "query", "key" and "value", with the axes [batch, heads, tokens, size], and may have
/// "mask".
class sdpa_encoder_context_t final : public op_context_t<sdpa_encoder_context_t> {
 public:
  sdpa_encoder_context_t& set_scale(float value) { return set(scale_, value); }
  float get_scale() const { return scale_; }
  sdpa_encoder_context_t& set_is_causal(bool value) { return set(is_causal_, value); }
  bool get_is_causal() const { return is_causal_; }
  sdpa_encoder_context_t& set_has_mask(bool value) { return set(has_mask_, value); }
  bool get_has_mask() const { return has_mask_; }
  sdpa_encoder_context_t& set_is_dropout(bool value) { return set(is_dropout_, value); }
  bool get_is_dropout() const { return is_dropout_; }

 private:
  friend op_context_t;

  void mix_settings(detail::hasher_t& mix) const override {
    op_context_t::mix_settings(mix);
    mix(scale_, is_causal_, has_mask_, is_dropout_);
  }

  bool is_complete() const {
    if (!(scale_ > 0)) return detail::fails("scale", "a number above zero", scale_);
    return has_params({"query", "key", "value", has_mask_ ? "mask" : "query"}) && has_no_post_ops();
  }

  float scale_ = 1;
  bool is_causal_ = false;
  bool has_mask_ = false;
  bool is_dropout_ = false;
};

}  // namespace zendnnl::ops

namespace zendnnl::interface {
using ops::sdpa_encoder_context_t;
}  // namespace zendnnl::interface
