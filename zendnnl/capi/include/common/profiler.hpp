/// @file
/// A stopwatch.

#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "error_status.hpp"

namespace zendnnl::profile {

enum class time_res_t : uint32_t { milliseconds, microseconds, seconds };

class profiler_t {
 public:
  void tbp_set_default_res(time_res_t unit) { unit_ = unit; }

  /// It fails if the watch is running.
  status_t tbp_start() {
    if (start_) return status_t::failure;
    start_ = std::chrono::steady_clock::now();
    return status_t::success;
  }

  /// It fails if the watch is not running.
  status_t tbp_stop() {
    if (!start_) return status_t::failure;
    elapsed_ = std::chrono::steady_clock::now() - *start_;
    start_.reset();
    return status_t::success;
  }

  /// The length of the last run, in the unit that `get_res_str` names.
  double tbp_elapsedtime() const {
    return elapsed_.count() * (unit_ == time_res_t::seconds        ? 1
                               : unit_ == time_res_t::microseconds ? 1e6
                                                                   : 1e3);
  }
  const char* get_res_str() const {
    return unit_ == time_res_t::seconds ? "sec" : unit_ == time_res_t::microseconds ? "us" : "ms";
  }

 private:
  std::optional<std::chrono::steady_clock::time_point> start_;
  std::chrono::duration<double> elapsed_{};
  time_res_t unit_ = time_res_t::milliseconds;
};

}  // namespace zendnnl::profile
