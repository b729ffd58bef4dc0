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

/// `type` is what stores an element.
template <data_type_t>
struct prec_traits {};

/// `data_type` is the format of a C++ type.
template <typename>
struct data_traits {};

#define ZENDNNL_PAIR(format, element)                             \
  template <>                                                     \
  struct prec_traits<data_type_t::format> {                       \
    using type = element;                                         \
  };                                                              \
  template <>                                                     \
  struct data_traits<element> {                                   \
    static constexpr data_type_t data_type = data_type_t::format; \
  };

ZENDNNL_PAIR(none, void)
ZENDNNL_PAIR(f32, float)
ZENDNNL_PAIR(f16, float16_t)
ZENDNNL_PAIR(bf16, bfloat16_t)
ZENDNNL_PAIR(s32, int32_t)
ZENDNNL_PAIR(s64, int64_t)
ZENDNNL_PAIR(s16, int16_t)
ZENDNNL_PAIR(s8, int8_t)
ZENDNNL_PAIR(u32, uint32_t)
ZENDNNL_PAIR(u16, uint16_t)
ZENDNNL_PAIR(u8, uint8_t)

#undef ZENDNNL_PAIR

template <>
struct prec_traits<data_type_t::s4> : prec_traits<data_type_t::u8> {};
template <>
struct prec_traits<data_type_t::u4> : prec_traits<data_type_t::u8> {};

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

namespace zendnnl::interface {
using common::data_type_t;
}  // namespace zendnnl::interface
