/// @file
/// The upper half of a float.

#pragma once

#include <algorithm>
#include <cstddef>

#include "narrow_float.hpp"

namespace zendnnl::detail {

struct bfloat16_format_t {
  static uint16_t narrow(float value) {
    const auto bits = bit_cast<uint32_t>(value);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return static_cast<uint16_t>(is_nan ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }

  static float widen(uint16_t bits) { return bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace zendnnl::detail

namespace zendnnl::common {

/// Made by rounding to the nearest, with ties to even.
class bfloat16_t : public detail::narrow_float_t<bfloat16_t, detail::bfloat16_format_t> {
 public:
  using narrow_float_t::narrow_float_t;

  static float bf16_to_f32_val(int16_t bits) { return from_bits(static_cast<uint16_t>(bits)); }
  static int16_t f32_to_bf16_val(float value) { return static_cast<int16_t>(bfloat16_t(value).raw()); }

  static void f32_to_bf16(const float* from, bfloat16_t* to, size_t count) { std::copy_n(from, count, to); }
  static void f32_to_bf16_vec(const float* from, int16_t* to, size_t count) {
    std::transform(from, from + count, to, f32_to_bf16_val);
  }
  static void bf16_to_f32_buf(const uint16_t* from, float* to, int64_t count) {
    for (int64_t i = 0; i < count; ++i) to[i] = from_bits(from[i]);
  }
};

}  // namespace zendnnl::common

namespace zendnnl::interface {
using common::bfloat16_t;
}  // namespace zendnnl::interface
