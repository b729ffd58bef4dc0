/// @file
/// Attention in the object API.

#pragma once

#include "../common/operator.hpp"
#include "sdpa_encoder_context.hpp"

namespace zendnnl::ops {

/// It fills "sdpa_output".
class sdpa_encoder_operator_t final : public operator_t<sdpa_encoder_operator_t, sdpa_encoder_context_t> {
 private:
  friend operator_t;
  static constexpr const char* kind = "sdpa_encoder_operator";

  status_t run(const detail::call_t& call) const {
    if (!has_tensors({}, "sdpa_output")) return status_t::op_bad_io;
    if (context().get_is_dropout())
      return detail::refuse(status_t::unimplemented, "unsupported dropout: expected none");
    if (!context().get_has_mask() && context().get_param("mask"))
      return detail::refuse(status_t::op_bad_io,
                            "invalid mask: expected none, as has_mask is not set, found one");
    const float scale = context().get_scale();
    auto desc = detail::blank<zendnnl_attention_desc>();
    desc.query = context().view("query");
    desc.key = context().view("key");
    desc.value = context().view("value");
    desc.output = outputs().at("sdpa_output").view();
    desc.scale = &scale;
    desc.mask = context().view("mask");
    if (context().get_is_causal()) desc.causal = ZENDNNL_CAUSAL_TOP_LEFT;
    return call.run(zendnnl_attention, &desc);
  }
};

}  // namespace zendnnl::ops

namespace zendnnl::interface {
using ops::sdpa_encoder_operator_t;
}  // namespace zendnnl::interface
