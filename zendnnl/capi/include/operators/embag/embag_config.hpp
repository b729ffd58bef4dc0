/// @file
/// ZenDNN's back ends for embeddings, and the choice among them for the whole process.

#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "../common/operator_config.hpp"

namespace zendnnl::ops {

/// A hint.
enum class embag_kernel_t : int32_t {
  none = -1,
  dynamic_dispatch,
  native,
  fbgemm,
  reference,
  auto_tuner,
  kernel_count
};

/// The back end that it hints at.
inline zendnnl_backend backend_of(embag_kernel_t kernel) {
  if (kernel == embag_kernel_t::fbgemm) return ZENDNNL_BACKEND_FBGEMM;
  return kernel == embag_kernel_t::auto_tuner ? ZENDNNL_BACKEND_AUTO : ZENDNNL_BACKEND_NATIVE;
}

enum class eb_thread_algo_t : int32_t {
  none = -1,
  dynamic_dispatch,
  table_threaded,
  batch_threaded,
  ccd_threaded,
  hybrid_threaded,
  auto_tuner,
  thread_algo_count,
};

/// Any thread may use it at any time.
class embag_config_t final {
 public:
  static embag_config_t& instance() {
    static embag_config_t config;
    return config;
  }

  /// The hint of a look-up that gives none of its own. With `none`, the library's settings decide.
  void set_kernel(int32_t kernel) { kernel_ = kernel; }
  int32_t get_kernel() const { return kernel_; }

  /// Each of these two leaves the choice of a back end to the library's settings again.
  void set_default_config() { kernel_ = static_cast<int32_t>(embag_kernel_t::none); }
  void set_env_config() { set_default_config(); }

  /// Rows are always summed in f32.
  data_type_t get_accum_type() const { return data_type_t::f32; }

  /// It is kept to be read back. The split among threads follows from the shape.
  void set_thread_algo(int32_t algo) { thread_algo_ = static_cast<eb_thread_algo_t>(algo); }
  eb_thread_algo_t get_thread_algo() const { return thread_algo_; }

  /// Each of these two gives its enum's count for a name that is not known.
  embag_kernel_t str_to_embag_kernel(const std::string& name) const {
    return detail::member_named<embag_kernel_t>(
        name, {"none", "dynamic_dispatch", "native", "fbgemm", "reference", "auto_tuner"});
  }
  eb_thread_algo_t str_to_thread_algo(const std::string& name) const {
    return detail::member_named<eb_thread_algo_t>(
        name, {"none", "dynamic_dispatch", "table_threaded", "batch_threaded", "ccd_threaded",
               "hybrid_threaded", "auto_tuner"});
  }

 private:
  embag_config_t() = default;

  std::atomic<int32_t> kernel_{-1};
  std::atomic<eb_thread_algo_t> thread_algo_{eb_thread_algo_t::table_threaded};
};

}  // namespace zendnnl::ops
