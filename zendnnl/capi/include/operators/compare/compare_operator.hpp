/// @file
/// Comparing two tensors in the object API.

#pragma once

#include "../common/operator.hpp"

namespace zendnnl::ops {

struct compare_stats_t {
  float match_percent = 0;
  float max_deviation = 0;
  float mean_deviation = 0;
  float min_deviation = 0;
  float relative_error = 0;
  float absolute_error = 0;
};

class compare_context_t final : public op_context_t<compare_context_t> {
 public:
  compare_context_t& set_tolerance(float value) { return set(tolerance_, value); }
  float get_tolerance() const { return tolerance_; }

 private:
  friend op_context_t;
  bool is_complete() const {
    return tolerance_ >= 0 ? has_no_post_ops() : detail::fails("tolerance", "zero or more", tolerance_);
  }

  float tolerance_ = 0;
};

/// From "expected_tensor" and "test_tensor" to "diff_tensor".
class compare_operator_t final : public operator_t<compare_operator_t, compare_context_t> {
 public:
  /// Those of the last call that succeeded.
  compare_stats_t get_compare_stats() const { return stats_; }

 private:
  friend operator_t;
  static constexpr const char* kind = "compare_operator";

  status_t run(const detail::call_t& call) {
    if (!has_tensors({"expected_tensor", "test_tensor"}, "diff_tensor")) return status_t::op_bad_io;
    const zendnnl_compare_desc desc{sizeof desc, view("expected_tensor"), view("test_tensor"),
                                    context_.get_tolerance(), outputs_.at("diff_tensor").view()};
    zendnnl_comparison of{};
    const status_t status = call.run(zendnnl_compare, &desc, &of);
    const auto narrow = [](double value) { return static_cast<float>(value); };
    if (status == status_t::success) {
      stats_ = {narrow(of.match_percent), narrow(of.max_deviation),  narrow(of.mean_deviation),
                narrow(of.min_deviation), narrow(of.relative_error), narrow(of.mean_deviation)};
    }
    return status;
  }

  compare_stats_t stats_;
};

}  // namespace zendnnl::ops
