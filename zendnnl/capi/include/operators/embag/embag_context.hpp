/// @file
/// The table and the options of a look-up in the object API.

#pragma once

#include "../../lowoha_operators/embedding_bag/lowoha_embag_common.hpp"
#include "../common/operator_context.hpp"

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

  void mix_settings(detail::hasher_t& mix) const override {
    op_context_t::mix_settings(mix);
    mix(settings_.algo, settings_.padding_idx, settings_.include_last_offset, settings_.is_weights,
        settings_.fp16_scale_bias);
  }

  bool is_complete() const {
    if (!has_params({"table"}) || !has_no_post_ops()) return false;
    const tensor_t& table = param("table");
    if (table.view().data_type <= ZENDNNL_BF16 || table.get_dim() != 2) return true;
    const uint64_t factors = settings_.fp16_scale_bias ? 4 : 8;
    const uint64_t row = detail::bytes_for(table.get_data_type(), table.get_size(1)) + factors;
    // ZenDNN's examples and tests lend whole rows, but leave the last scale and bias out of the size that
    // they state.
    const uint64_t bytes = table.get_buffer_sz_bytes() + (table.borrows_storage() ? factors : 0);
    return bytes / row >= table.get_size(0) ||
           detail::fails("table", detail::join(row, " bytes for each row"), table.get_buffer_sz_bytes());
  }

  lowoha::embag::embag_params_t settings_;
};

}  // namespace zendnnl::ops

namespace zendnnl::interface {
using ops::embag_context_t;
}  // namespace zendnnl::interface
