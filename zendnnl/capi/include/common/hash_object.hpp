/// @file
/// What tensors and contexts share.

#pragma once

#include <cstddef>
#include <functional>

#include "zendnnl_global.hpp"

namespace zendnnl::detail {

/// A hash of the values that it is given, which is never zero.
class hasher_t {
 public:
  template <typename... Values>
  void operator()(const Values&... values) {
    ((state_ = (state_ ^ std::hash<Values>()(values)) * 0x9e3779b97f4a7c15 + 1, state_ ^= state_ >> 32), ...);
  }
  size_t value() const { return state_ ? state_ : 1; }

 private:
  size_t state_ = 1;
};

}  // namespace zendnnl::detail

namespace zendnnl::common {

/// An object that is valid once its `create` has succeeded.
class hash_object_t {
 public:
  virtual ~hash_object_t() = default;

  bool check() const { return status_ == status_t::success; }
  bool is_bad_object() const { return !check(); }
  status_t get_last_status() const { return status_; }

  /// Equal for objects that have the same settings and storage, and zero for one that is not valid.
  size_t hash() const {
    if (!check()) return 0;
    detail::hasher_t mix;
    mix_settings(mix);
    return mix.value();
  }
  size_t get_hash() const { return hash(); }

  /// Two objects that are not valid are neither equal nor unequal.
  bool operator==(const hash_object_t& other) const { return check() && hash() == other.hash(); }
  bool operator!=(const hash_object_t& other) const { return hash() != other.hash(); }

 protected:
  hash_object_t() = default;
  hash_object_t(const hash_object_t&) = default;
  hash_object_t& operator=(const hash_object_t&) = default;

  virtual void mix_settings(detail::hasher_t& mix) const = 0;

  status_t status_ = status_t::bad_hash_object;
};

}  // namespace zendnnl::common
