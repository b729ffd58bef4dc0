/// @file
/// The upper half of a float.

#pragma once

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
using bfloat16_t = detail::narrow_float_t<detail::bfloat16_format_t>;

}  // namespace zendnnl::common
