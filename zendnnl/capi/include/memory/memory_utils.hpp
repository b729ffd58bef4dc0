/// @file
/// Reading buffers whose type is known only at run time.

#pragma once

#include <cstring>
#include <numeric>
#include <vector>

#include "../common/zendnnl_global.hpp"

namespace zendnnl::detail {

inline bool has_nibbles(data_type_t type) { return type == data_type_t::s4 || type == data_type_t::u4; }

inline uint64_t bytes_for(data_type_t type, uint64_t count) {
  return has_nibbles(type) ? (count + 1) / 2 : count * size_of(type);
}

/// The buffer may have any alignment.
template <typename Element>
Element load(const void* values, size_t index) {
  Element value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(values) + index * sizeof value,
              sizeof value);
  return value;
}

inline int load_nibble(const void* values, size_t index) {
  return load<uint8_t>(values, index / 2) >> index % 2 * 4 & 0xf;
}

}  // namespace zendnnl::detail

namespace zendnnl::memory {

template <typename Size>
int compute_product(const std::vector<Size>& sizes) {
  return static_cast<int>(std::accumulate(sizes.begin(), sizes.end(), Size{1}, std::multiplies<Size>()));
}

/// An element of a buffer, or zero if there is no buffer.
template <typename To>
To read_and_cast(const void* values, data_type_t type, size_t index = 0) {
  using detail::load;
  if (!values) return static_cast<To>(0.0f);
  switch (type) {
    case data_type_t::f32:
      return static_cast<To>(load<float>(values, index));
    case data_type_t::f16:
      return static_cast<To>(float{load<float16_t>(values, index)});
    case data_type_t::bf16:
      return static_cast<To>(float{load<bfloat16_t>(values, index)});
    case data_type_t::s32:
      return static_cast<To>(load<int32_t>(values, index));
    case data_type_t::s64:
      return static_cast<To>(load<int64_t>(values, index));
    case data_type_t::s16:
      return static_cast<To>(load<int16_t>(values, index));
    case data_type_t::s8:
      return static_cast<To>(load<int8_t>(values, index));
    case data_type_t::s4:
      return static_cast<To>((detail::load_nibble(values, index) ^ 8) - 8);
    case data_type_t::u32:
      return static_cast<To>(load<uint32_t>(values, index));
    case data_type_t::u16:
      return static_cast<To>(load<uint16_t>(values, index));
    case data_type_t::u8:
      return static_cast<To>(load<uint8_t>(values, index));
    case data_type_t::u4:
      return static_cast<To>(detail::load_nibble(values, index));
    default:
      throw exception_t("an element of type " + dtype_info(type) + " cannot be read");
  }
}

}  // namespace zendnnl::memory
