/// @file
/// The tolerance and the statistics of a comparison in the object API.

#pragma once

#include <memory>

#include "../common/operator_context.hpp"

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

  /// Those of the last comparison by any operator that has this context.
  std::shared_ptr<compare_stats_t> get_compare_stats() const { return stats_; }

 private:
  friend op_context_t;

  void mix_settings(detail::hasher_t& mix) const override {
    op_context_t::mix_settings(mix);
    mix(tolerance_);
  }

  bool is_complete() const {
    return tolerance_ >= 0 ? has_no_post_ops() : detail::fails("tolerance", "zero or more", tolerance_);
  }

  float tolerance_ = 0;
  std::shared_ptr<compare_stats_t> stats_ = std::make_shared<compare_stats_t>();
};

}  // namespace zendnnl::ops

namespace zendnnl::interface {
using ops::compare_context_t;
using ops::compare_stats_t;
}  // namespace zendnnl::interface
