/// @file
/// IEEE 754 binary16.

#pragma once

#include <algorithm>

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
class float16_t : public detail::narrow_float_t<float16_t, detail::float16_format_t> {
 public:
  using narrow_float_t::narrow_float_t;

  static float f16_to_f32_val(uint16_t bits) { return from_bits(bits); }
  static uint16_t f32_to_f16_val(float value) { return float16_t(value).raw(); }

  static void f32_to_f16(const float* from, float16_t* to, int64_t count) { std::copy_n(from, count, to); }
  static void f32_to_f16(const float* from, uint16_t* to, int64_t count) {
    for (int64_t i = 0; i < count; ++i) to[i] = f32_to_f16_val(from[i]);
  }
  static void f16_to_f32_buf(const uint16_t* from, float* to, int64_t count) {
    for (int64_t i = 0; i < count; ++i) to[i] = from_bits(from[i]);
  }
};

}  // namespace zendnnl::common

namespace zendnnl::interface {
using common::float16_t;
}  // namespace zendnnl::interface
