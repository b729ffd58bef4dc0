/// @file
/// Number formats.

#pragma once

#include <cstdint>
#include <string>

#include "bfloat16.hpp"
#include "float16.hpp"

namespace zendnnl::common {

/// How elements are stored.
enum class data_type_t : uint8_t { none, f32, f16, bf16, s32, s64, s16, s8, s4, u32, u16, u8, u4 };

/// The bytes of an element. For 4 bits that is 1.
inline uint32_t size_of(data_type_t type) {
  constexpr uint32_t sizes[] = {0, 4, 2, 2, 4, 8, 2, 1, 1, 4, 2, 1, 1};
  return type <= data_type_t::u4 ? sizes[static_cast<int>(type)] : 0;
}

/// The name of a type.
inline std::string dtype_info(data_type_t type) {
  constexpr const char* names[] = {"none", "f32", "f16", "bf16", "s32", "s64", "s16",
                                   "s8",   "s4",  "u32", "u16",  "u8",  "u4"};
  return type <= data_type_t::u4 ? names[static_cast<int>(type)] : "unknown";
}

}  // namespace zendnnl::common
