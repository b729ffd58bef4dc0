/// @file
/// ZenDNN's back ends for a matmul, and the choice among them for the whole process.

#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <string>

#include "../common/operator_config.hpp"

namespace zendnnl::detail {

/// Those of matmul_algo_t, from `none` on.
inline constexpr const char* matmul_algo_names[] = {
    "none",      "dynamic_dispatch", "aocl_dlp_blocked", "onednn_blocked", "libxsmm_blocked",
    "aocl_dlp",  "onednn",           "libxsmm",          "batched_sgemm",  "auto_tuner",
    "reference", "native_gemm",      "native_brgemm"};

}  // namespace zendnnl::detail

namespace zendnnl::ops {

/// ZenDNN's back ends. A choice among them is a hint.
enum class matmul_algo_t : int32_t {
  none = -1,
  dynamic_dispatch,
  aocl_dlp_blocked,
  onednn_blocked,
  libxsmm_blocked,
  aocl_dlp,
  onednn,
  libxsmm,
  batched_sgemm,
  auto_tuner,
  reference,
  native_gemm,
  native_brgemm,
  algo_count,
};

/// The back end that it hints at.
inline zendnnl_backend backend_of(matmul_algo_t algo) {
  if (algo == matmul_algo_t::onednn || algo == matmul_algo_t::onednn_blocked) return ZENDNNL_BACKEND_ONEDNN;
  if (algo == matmul_algo_t::libxsmm || algo == matmul_algo_t::libxsmm_blocked)
    return ZENDNNL_BACKEND_LIBXSMM;
  if (algo == matmul_algo_t::batched_sgemm) return ZENDNNL_BACKEND_AMDBLIS;
  // These are ZenDNN's defaults, so a build that lacks it runs our kernels without a warning.
  if (algo == matmul_algo_t::aocl_dlp || algo == matmul_algo_t::aocl_dlp_blocked)
    return ZENDNNL_DEPENDS_AOCLDLP ? ZENDNNL_BACKEND_AOCLDLP : ZENDNNL_BACKEND_NATIVE;
  return algo == matmul_algo_t::auto_tuner ? ZENDNNL_BACKEND_AUTO : ZENDNNL_BACKEND_NATIVE;
}

/// Any thread may use it at any time.
class matmul_config_t final {
 public:
  static matmul_config_t& instance() {
    static matmul_config_t config;
    return config;
  }

  /// The hint of a single product that gives none of its own. With `none`, the library's settings decide.
  void set_algo(int32_t algo) { algo_ = algo; }
  int32_t get_algo() const { return algo_; }
  /// Likewise for a batch.
  void set_bmm_algo(int32_t algo) { bmm_algo_ = algo; }
  int32_t get_bmm_algo() const { return bmm_algo_; }

  /// Each of these two leaves the choice of a back end to the library's settings again.
  void set_default_config() { algo_ = bmm_algo_ = static_cast<int32_t>(matmul_algo_t::none); }
  void set_env_config() { set_default_config(); }

  /// Floats are always summed in f32.
  data_type_t get_accum_type() const { return data_type_t::f32; }

  /// `algo_count` for a name that is not known.
  matmul_algo_t str_to_matmul_algo(const std::string& name) const {
    return detail::member_named<matmul_algo_t>(name, detail::matmul_algo_names);
  }

  // The rest tune ZenDNN's caches and tiles. They are kept to be read back, and no result depends on them.
  void set_weight_cache(int32_t mode) { weight_cache_ = mode; }
  int32_t get_weight_cache() const { return weight_cache_; }
  void set_zp_comp_cache(bool is_on) { zp_comp_cache_ = is_on; }
  bool get_zp_comp_cache() const { return zp_comp_cache_; }
  void set_lru_cache_capacity(uint32_t entries) { lru_cache_capacity_ = entries; }
  uint32_t get_lru_cache_capacity() const { return lru_cache_capacity_; }
  void set_otf_bpack(int32_t is_on) { otf_bpack_ = is_on; }
  int32_t get_otf_bpack() const { return otf_bpack_; }
  void set_mm_partitioner_enabled(bool is_on) { mm_partitioner_ = is_on; }
  bool get_mm_partitioner_enabled() const { return mm_partitioner_; }
  void set_tile_m(int32_t rows) { tile_m_ = rows; }
  int32_t get_tile_m() const { return tile_m_; }
  void set_tile_n(int32_t cols) { tile_n_ = cols; }
  int32_t get_tile_n() const { return tile_n_; }

  /// @cond
  matmul_algo_t hint(bool is_batch) const {
    return static_cast<matmul_algo_t>(is_batch ? get_bmm_algo() : get_algo());
  }
  /// @endcond

 private:
  matmul_config_t() = default;

  std::atomic<int32_t> algo_{-1}, bmm_algo_{-1}, weight_cache_{1}, otf_bpack_{0}, tile_m_{0}, tile_n_{0};
  std::atomic<uint32_t> lru_cache_capacity_{std::numeric_limits<uint32_t>::max()};
  std::atomic<bool> zp_comp_cache_{true}, mm_partitioner_{false};
};

}  // namespace zendnnl::ops
