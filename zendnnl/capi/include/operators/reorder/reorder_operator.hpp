/// @file
/// Prepacking in the object API.

#pragma once

#include "../common/operator.hpp"
#include "reorder_context.hpp"

namespace zendnnl::ops {

/// From "reorder_input" to "reorder_output", of which one is blocked. They may share their storage.
class reorder_operator_t final : public operator_t<reorder_operator_t, reorder_context_t> {
 public:
  /// The bytes that the output needs, or 0 after an error.
  size_t get_reorder_size() const {
    size_t bytes = 0;
    size_status_ = measure(bytes);
    return size_status_ == status_t::success ? bytes : 0;
  }

  /// How `get_reorder_size` last fared.
  status_t get_reorder_isa_status() const { return size_status_; }

 private:
  friend operator_t;
  static constexpr const char* kind = "reorder_operator";

  status_t measure(size_t& bytes) const {
    if (!detail::are_complete(inputs(), {"reorder_input"})) return status_t::op_bad_io;
    const tensor_t& input = inputs().at("reorder_input");
    const zendnnl_tensor weights = input.view();
    bytes = detail::bytes_for(input.get_data_type(), static_cast<uint64_t>(detail::count_of(weights)));
    return input.is_blocked() ? status_t::success
                              : detail::status_of(zendnnl_prepack_size(nullptr, &weights, &bytes));
  }

  status_t run(const detail::call_t& call) const {
    if (!has_tensors({"reorder_input"}, "reorder_output")) return status_t::op_bad_io;
    const tensor_t &input = inputs().at("reorder_input"), &output = outputs().at("reorder_output");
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

  mutable status_t size_status_ = status_t::success;
};

}  // namespace zendnnl::ops

namespace zendnnl::interface {
using ops::reorder_operator_t;
}  // namespace zendnnl::interface
