/// @file
/// What tensors, contexts and operators share.

#pragma once

#include <cstddef>
#include <functional>

#include "c_api.hpp"

namespace zendnnl::common {

/// An object that is valid once its `create` has succeeded.
class hash_object_t {
 public:
  bool check() const { return status_ == status_t::success; }
  bool is_bad_object() const { return !check(); }
  status_t get_last_status() const { return status_; }
  /// Equal for objects that were made alike, and zero for one that is not valid.
  size_t get_hash() const { return check() ? hash_ : 0; }

 protected:
  template <typename... Values>
  void mix_into_hash(const Values&... values) {
    ((hash_ = (hash_ ^ std::hash<Values>()(values)) * 0x100000001b3 + 1), ...);
  }

  status_t status_ = status_t::bad_hash_object;
  size_t hash_ = 1;
};

}  // namespace zendnnl::common
