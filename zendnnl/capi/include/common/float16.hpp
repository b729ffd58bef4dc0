/// @file
/// IEEE 754 binary16.

#pragma once

#include "narrow_float.hpp"

namespace zendnnl::detail {

struct float16_format_t {
  /// The difference between the two formats' biases, as the exponent of a float.
  static constexpr uint32_t rebias = (127 - 15) << 23;

  static uint16_t narrow(float value) {
    const uint32_t sign = bit_cast<uint32_t>(value) >> 16 & 0x8000,
                   size = bit_cast<uint32_t>(value) & 0x7fffffff;
    uint32_t bits = (size - rebias + 0xfff + (size >> 13 & 1)) >> 13;
    if (size >= bit_cast<uint32_t>(65536.0f)) bits = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    // The last bit of a half is worth as much as that of a subnormal result, so the sum rounds it.
    if (size < bit_cast<uint32_t>(0x1p-14f)) bits = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f) & 0x7ff;
    return static_cast<uint16_t>(sign | bits);
  }

  static float widen(uint16_t bits) {
    const uint32_t sign = (bits & 0x8000u) << 16, size = bits & 0x7fffu;
    if (size < 0x400) return bit_cast<float>(sign | bit_cast<uint32_t>(static_cast<float>(size) * 0x1p-24f));
    return bit_cast<float>(sign | ((size << 13) + (size >= 0x7c00 ? 2 * rebias : rebias)));
  }
};

}  // namespace zendnnl::detail

namespace zendnnl::common {

/// Made by rounding to the nearest, with ties to even.
using float16_t = detail::narrow_float_t<detail::float16_format_t>;

}  // namespace zendnnl::common
