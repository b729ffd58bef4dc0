/// @file
/// The options of prepacking in the object API.

#pragma once

#include <string>

#include "../common/operator_context.hpp"

namespace zendnnl::ops {

/// One layout serves every type of source.
class reorder_context_t final : public op_context_t<reorder_context_t> {
 public:
  reorder_context_t& set_algo_format(std::string value) { return set(algo_format_, value); }
  std::string get_algo_format() const { return algo_format_; }
  reorder_context_t& set_source_dtype(data_type_t value) { return set(source_dtype_, value); }
  data_type_t get_source_dtype() const { return source_dtype_; }

 private:
  friend op_context_t;

  void mix_settings(detail::hasher_t& mix) const override {
    op_context_t::mix_settings(mix);
    mix(algo_format_, source_dtype_);
  }

  bool is_complete() const {
    if (algo_format_ != "aocl") return detail::fails("algo format", "aocl", algo_format_);
    return detail::is_known("source dtype", source_dtype_, data_type_t::none, data_type_t::u4) &&
           has_no_post_ops();
  }

  std::string algo_format_ = "aocl";
  data_type_t source_dtype_ = data_type_t::none;
};

}  // namespace zendnnl::ops

namespace zendnnl::interface {
using ops::reorder_context_t;
}  // namespace zendnnl::interface
