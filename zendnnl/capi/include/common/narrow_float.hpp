/// @file
/// What the two 16-bit floats share.

#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "namespaces.hpp"

namespace zendnnl::detail {

template <typename To, typename From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

/// The base of `Self`: 16 bits that `Format` converts to and from a float. Arithmetic is done in floats.
template <typename Self, typename Format>
class narrow_float_t {
 public:
  narrow_float_t() = default;
  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  narrow_float_t(Number value) : bits_(Format::narrow(static_cast<float>(value))) {}

  static Self from_bits(uint16_t bits) {
    Self value;
    value.bits_ = bits;
    return value;
  }
  uint16_t raw() const { return bits_; }

  operator float() const { return Format::widen(bits_); }

  Self& operator+=(float other) { return static_cast<Self&>(*this) = *this + other; }
  Self& operator-=(float other) { return static_cast<Self&>(*this) = *this - other; }
  Self& operator*=(float other) { return static_cast<Self&>(*this) = *this * other; }
  Self& operator/=(float other) { return static_cast<Self&>(*this) = *this / other; }

 private:
  uint16_t bits_ = 0;
};

}  // namespace zendnnl::detail
