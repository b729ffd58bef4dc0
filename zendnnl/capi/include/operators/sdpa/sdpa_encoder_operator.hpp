/// @file
/// Attention in the object API.

#pragma once

#include "../common/operator.hpp"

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
  bool is_complete() const {
    if (!(scale_ > 0)) return detail::fails("scale", "a number above zero", scale_);
    return has_params({"query", "key", "value", has_mask_ ? "mask" : "query"}) && has_no_post_ops();
  }

  float scale_ = 1;
  bool is_causal_ = false;
  bool has_mask_ = false;
  bool is_dropout_ = false;
};

/// It fills "sdpa_output".
class sdpa_encoder_operator_t final : public operator_t<sdpa_encoder_operator_t, sdpa_encoder_context_t> {
 private:
  friend operator_t;
  static constexpr const char* kind = "sdpa_encoder_operator";

  status_t run(const detail::call_t& call) const {
    if (!has_tensors({}, "sdpa_output")) return status_t::op_bad_io;
    if (context_.get_is_dropout())
      return detail::refuse(status_t::unimplemented, "unsupported dropout: expected none");
    const float scale = context_.get_scale();
    auto desc = detail::blank<zendnnl_attention_desc>();
    desc.query = context_.view("query");
    desc.key = context_.view("key");
    desc.value = context_.view("value");
    desc.output = outputs_.at("sdpa_output").view();
    desc.scale = &scale;
    if (context_.get_has_mask()) desc.mask = context_.view("mask");
    if (context_.get_is_causal()) desc.causal = ZENDNNL_CAUSAL_TOP_LEFT;
    return call.run(zendnnl_attention, &desc);
  }
};

}  // namespace zendnnl::ops
