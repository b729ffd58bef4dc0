/// @file
/// Embedding and embedding bag in the object API.

#pragma once

#include "../../lowoha_operators/embedding_bag/lowoha_embedding_bag.hpp"
#include "../common/operator.hpp"
#include "embag_context.hpp"

namespace zendnnl::ops {

/// From "indices", "offsets" and "weights" to "output". Without offsets it is a plain look-up, and with them
/// a sum unless the context says otherwise.
class embag_operator_t final : public operator_t<embag_operator_t, embag_context_t> {
 private:
  friend operator_t;
  static constexpr const char* kind = "embag_operator";

  status_t run(detail::call_t& call) const {
    lowoha::embag::embag_params_t settings = context().settings_;
    if (settings.algo == embag_algo_t::none) settings.algo = embag_algo_t::sum;
    if (!inputs().count("offsets")) settings.algo = embag_algo_t::none;
    if (!has_tensors({"indices", settings.is_weights ? "weights" : "indices"}, "output"))
      return status_t::op_bad_io;
    if (!settings.is_weights && inputs().count("weights"))
      return detail::refuse(status_t::op_bad_io,
                            "invalid weights: expected none, as is_weights is not set, found some");
    auto desc = detail::blank<zendnnl_embedding_desc>();
    desc.table = context().view("table");
    desc.indices = view("indices");
    desc.offsets = view("offsets");
    desc.weights = view("weights");
    desc.output = outputs().at("output").view();
    detail::apply(settings, desc);
    return call.hint(static_cast<embag_kernel_t>(embag_config_t::instance().get_kernel()))
        .run(zendnnl_embedding, &desc, 1);
  }
};

}  // namespace zendnnl::ops

namespace zendnnl::interface {
using ops::embag_operator_t;
}  // namespace zendnnl::interface
