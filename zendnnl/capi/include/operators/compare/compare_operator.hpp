/// @file
/// Comparing two tensors in the object API.

#pragma once

#include "../common/operator.hpp"
#include "compare_context.hpp"

namespace zendnnl::ops {

/// From "expected_tensor" and "test_tensor" to "diff_tensor".
class compare_operator_t final : public operator_t<compare_operator_t, compare_context_t> {
 public:
  /// Those of its context.
  compare_stats_t get_compare_stats() const { return *context().get_compare_stats(); }

 private:
  friend operator_t;
  static constexpr const char* kind = "compare_operator";

  status_t run(const detail::call_t& call) const {
    if (!has_tensors({"expected_tensor", "test_tensor"}, "diff_tensor")) return status_t::op_bad_io;
    const zendnnl_compare_desc desc{sizeof desc, view("expected_tensor"), view("test_tensor"),
                                    context().get_tolerance(), outputs().at("diff_tensor").view()};
    zendnnl_comparison of{};
    const status_t status = call.run(zendnnl_compare, &desc, &of);
    const auto narrow = [](double value) { return static_cast<float>(value); };
    if (status == status_t::success) {
      *context().get_compare_stats() = {narrow(of.match_percent),  narrow(of.max_deviation),
                                        narrow(of.mean_deviation), narrow(of.min_deviation),
                                        narrow(of.relative_error), narrow(of.mean_deviation)};
    }
    return status;
  }
};

}  // namespace zendnnl::ops

namespace zendnnl::interface {
using ops::compare_operator_t;
}  // namespace zendnnl::interface
