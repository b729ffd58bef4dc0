/// @file
/// Prepacking in the object API.

#pragma once

#include <string>

#include "../common/operator.hpp"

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
  bool is_complete() const {
    if (algo_format_ != "aocl") return detail::fails("algo format", "aocl", algo_format_);
    return detail::is_known("source dtype", source_dtype_, data_type_t::none, data_type_t::u4) &&
           has_no_post_ops();
  }

  std::string algo_format_ = "aocl";
  data_type_t source_dtype_ = data_type_t::none;
};

/// From "reorder_input" to "reorder_output", of which one is blocked. They may share their storage.
class reorder_operator_t final : public operator_t<reorder_operator_t, reorder_context_t> {
 public:
  /// The bytes that the output needs, or 0 after an error.
  size_t get_reorder_size() const {
    if (!detail::are_complete(inputs_, {"reorder_input"})) return 0;
    const zendnnl_tensor input = view("reorder_input");
    const auto type = static_cast<data_type_t>(input.data_type);
    const auto count = static_cast<size_t>(detail::count_of(input));
    size_t bytes =
        type == data_type_t::s4 || type == data_type_t::u4 ? (count + 1) / 2 : count * size_of(type);
    return inputs_.at("reorder_input").is_blocked() ||
                   zendnnl_prepack_size(nullptr, &input, &bytes) == ZENDNNL_OK
               ? bytes
               : 0;
  }

 private:
  friend operator_t;
  static constexpr const char* kind = "reorder_operator";

  status_t run(const detail::call_t& call) const {
    if (!has_tensors({"reorder_input"}, "reorder_output")) return status_t::op_bad_io;
    const tensor_t &input = inputs_.at("reorder_input"), &output = outputs_.at("reorder_output");
    if (input.get_size() != output.get_size() || input.get_data_type() != output.get_data_type() ||
        input.is_blocked() == output.is_blocked()) {
      return detail::refuse(
          status_t::op_bad_io, "invalid reorder_output: expected the sizes and the type of ",
          input.tensor_info(), " with just one of them blocked, found ", output.tensor_info());
    }
    const zendnnl_tensor from = input.view(), to = output.view();
    if (input.is_blocked())
      return call.run(zendnnl_unpack, input.get_raw_handle_const(), input.get_buffer_sz_bytes(), &to);
    return call.run(zendnnl_prepack, &from, output.get_raw_handle_unsafe(), output.get_buffer_sz_bytes());
  }
};

}  // namespace zendnnl::ops
