/// @file
/// Embedding and embedding bag in the object API.

#pragma once

#include "../../lowoha_operators/embedding_bag/lowoha_embedding_bag.hpp"
#include "../common/operator.hpp"

namespace zendnnl::ops {

/// It has the parameter "table". One of integers has the sizes of its values, and room for each row's scale
/// and bias.
class embag_context_t final : public op_context_t<embag_context_t> {
 public:
  embag_context_t() { settings_.algo = embag_algo_t::none; }

  embag_context_t& set_algo(embag_algo_t value) { return set(settings_.algo, value); }
  embag_algo_t get_algo() const { return settings_.algo; }
  embag_context_t& set_padding_index(int64_t value) { return set(settings_.padding_idx, value); }
  int64_t get_padding_index() const { return settings_.padding_idx; }
  embag_context_t& set_include_last_offset(bool value) { return set(settings_.include_last_offset, value); }
  bool get_include_last_offset() const { return settings_.include_last_offset; }
  embag_context_t& set_is_weights(bool value) { return set(settings_.is_weights, value); }
  bool get_is_weights() const { return settings_.is_weights; }
  embag_context_t& set_fp16_scale_bias(bool value) { return set(settings_.fp16_scale_bias, value); }
  bool get_fp16_scale_bias() const { return settings_.fp16_scale_bias; }

 private:
  friend op_context_t;
  friend class embag_operator_t;

  bool is_complete() const {
    if (!has_params({"table"}) || !has_no_post_ops()) return false;
    const tensor_t& table = param("table");
    if (table.view().data_type <= ZENDNNL_BF16 || table.get_dim() != 2) return true;
    const bool has_nibbles =
        table.get_data_type() == data_type_t::s4 || table.get_data_type() == data_type_t::u4;
    const uint64_t row =
        (has_nibbles ? (table.get_size(1) + 1) / 2 : table.get_size(1)) + (settings_.fp16_scale_bias ? 4 : 8);
    return table.get_buffer_sz_bytes() / row >= table.get_size(0) ||
           detail::fails("table", detail::join(row, " bytes for each row"), table.get_buffer_sz_bytes());
  }

  lowoha::embag::embag_params_t settings_;
};

/// From "indices", "offsets" and "weights" to "output". Without offsets it is a plain look-up.
class embag_operator_t final : public operator_t<embag_operator_t, embag_context_t> {
 private:
  friend operator_t;
  static constexpr const char* kind = "embag_operator";

  status_t run(const detail::call_t& call) const {
    lowoha::embag::embag_params_t settings = context_.settings_;
    if (!inputs_.count("offsets")) settings.algo = embag_algo_t::none;
    if (!has_tensors({"indices", settings.is_weights ? "weights" : "indices"}, "output"))
      return status_t::op_bad_io;
    auto desc = detail::blank<zendnnl_embedding_desc>();
    desc.table = context_.view("table");
    desc.indices = view("indices");
    desc.offsets = view("offsets");
    desc.weights = view("weights");
    desc.output = outputs_.at("output").view();
    detail::apply(settings, desc);
    return call.run(zendnnl_embedding, &desc, 1);
  }
};

}  // namespace zendnnl::ops
