/// @file
/// The memory behind a tensor.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "../common/namespaces.hpp"

namespace zendnnl::memory {

/// Memory that is borrowed, or that is owned and starts as zeros.
class tensor_storage_t {
 public:
  tensor_storage_t(void* data, uint64_t bytes) : data_(data), bytes_(bytes) {}

  /// The alignment is a power of two. The data is null if there is not enough memory.
  tensor_storage_t(uint64_t bytes, uint64_t alignment)
      : owned_(std::calloc(bytes + alignment, 1)), bytes_(bytes) {
    if (owned_) data_ = static_cast<char*>(owned_) + (0 - reinterpret_cast<uintptr_t>(owned_)) % alignment;
  }

  ~tensor_storage_t() { std::free(owned_); }
  tensor_storage_t(const tensor_storage_t&) = delete;
  tensor_storage_t& operator=(const tensor_storage_t&) = delete;

  void* data() const { return data_; }
  uint64_t bytes() const { return bytes_; }
  bool is_borrowed() const { return !owned_; }

 private:
  void* owned_ = nullptr;
  void* data_ = nullptr;
  uint64_t bytes_;
};

}  // namespace zendnnl::memory
