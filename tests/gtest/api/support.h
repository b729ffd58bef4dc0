// Buffers of any type, and checks on results and refusals. Nothing here computes with the library.

#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "zendnnl.hpp"

namespace zendnnl::test {

using namespace zendnnl::interface;
using Type = data_type_t;
using Doubles = std::vector<double>;

class Buffer {
 public:
  // Floats start as NaN.
  Buffer(Type type, size_t count) : type_(type), count_(count), bytes_((count * bits() + 7) / 8, 0xff) {}

  Buffer(Type type, const Doubles& values) : Buffer(type, values.size()) {
    for (size_t i = 0; i < count_; ++i) Set(i, values[i]);
  }

  // Integers cover their type's range, up to a byte. Floats are 64ths from -1 to 1, which every format holds.
  static Buffer Random(unsigned seed, Type type, size_t count) {
    std::mt19937 engine(seed);
    Buffer buffer(type, count);
    for (size_t i = 0; i < count; ++i) {
      const int number = static_cast<int>(engine() % 256) - 128;
      buffer.Set(i, buffer.has_floats() ? number / 2 / 64.0 : number);
    }
    return buffer;
  }

  Type type() const { return type_; }
  size_t size() const { return count_; }
  size_t bytes() const { return bytes_.size(); }
  bool has_floats() const { return type_ <= Type::bf16; }
  uint8_t* data(size_t first = 0) { return bytes_.data() + first * bits() / 8; }
  const uint8_t* data(size_t first = 0) const { return bytes_.data() + first * bits() / 8; }

  double operator[](size_t i) const {
    const auto nibble = [&] { return bytes_.at(i / 2) >> i % 2 * 4 & 15; };
    switch (type_) {
      case Type::f32:
        return Load<float>(i);
      case Type::f16:
        return Load<_Float16>(i);
      case Type::bf16:
        return Cast<float>(uint32_t{Load<uint16_t>(i)} << 16);
      case Type::s32:
        return Load<int32_t>(i);
      case Type::s64:
        return Load<int64_t>(i);
      case Type::s8:
        return Load<int8_t>(i);
      case Type::s4:
        return (nibble() ^ 8) - 8;
      case Type::u4:
        return nibble();
      default:
        return Load<uint8_t>(i);
    }
  }

  // bf16 is cut short, and integers wrap.
  void Set(size_t i, double value) {
    const int64_t whole = has_floats() ? 0 : static_cast<int64_t>(value);
    switch (type_) {
      case Type::f32:
        return Store<float>(i, value);
      case Type::f16:
        return Store(i, static_cast<_Float16>(value));
      case Type::bf16:
        return Store<uint16_t>(i, Cast<uint32_t>(static_cast<float>(value)) >> 16);
      case Type::s4:
      case Type::u4:
        return Store<uint8_t>(i / 2, (bytes_.at(i / 2) & 0xf0 >> i % 2 * 4) | (whole & 15) << i % 2 * 4);
      default:
        std::memcpy(data(i), &whole, bits() / 8);
    }
  }

  Doubles values() const {
    Doubles all(count_);
    for (size_t i = 0; i < count_; ++i) all[i] = (*this)[i];
    return all;
  }

  // For the C API.
  zendnnl_tensor view(std::vector<int64_t> shape) const {
    zendnnl_tensor tensor{data(), static_cast<int>(type_), static_cast<int>(shape.size()), {}, {}};
    std::copy(shape.begin(), shape.end(), tensor.shape);
    return tensor;
  }

  // For the object API. It is not created yet.
  tensor_t borrow(std::vector<uint64_t> size) {
    return tensor_t().set_size(size).set_data_type(type_).set_storage(data(), bytes());
  }

 private:
  size_t bits() const { return type_ == Type::s4 || type_ == Type::u4 ? 4 : 8 * common::size_of(type_); }

  template <typename To, typename From>
  static To Cast(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
  }

  template <typename Element>
  Element Load(size_t i) const {
    Element value;
    std::memcpy(&value, &bytes_.at(i * sizeof value), sizeof value);
    return value;
  }

  template <typename Element>
  void Store(size_t i, Element value) {
    std::memcpy(&bytes_.at(i * sizeof value), &value, sizeof value);
  }

  Type type_;
  size_t count_;
  std::vector<uint8_t> bytes_;
};

using Element = std::function<double(int row, int col)>;

// A dense matrix.
inline Doubles Tabulate(int rows, int cols, const Element& element) {
  Doubles values;
  for (int i = 0; i < rows * cols; ++i) values.push_back(element(i / cols, i % cols));
  return values;
}

// The elements of a matrix that is stored by rows, or by columns. It refers to the values.
template <typename Values>
Element Stored(const Values& values, int leading, bool by_columns = false, size_t first = 0) {
  return [=, &values](int row, int col) {
    return values[first + (by_columns ? col * leading + row : row * leading + col)];
  };
}

inline Doubles Product(int m, int k, int n, const Element& a, const Element& b) {
  return Tabulate(m, n, [&](int row, int col) {
    double sum = 0;
    for (int i = 0; i < k; ++i) sum += a(row, i) * b(i, col);
    return sum;
  });
}

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double Gelu(double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }

// Whether each value is within `slack` plus the rounding to its type. NaN matches NaN, so gaps are checked
// too.
inline testing::AssertionResult Near(const Buffer& actual, const Doubles& expected, double slack = 2e-6) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << "there are " << actual.size() << " values";
  const double rounding = actual.type() == Type::bf16  ? 0x1p-8
                          : actual.type() == Type::f16 ? 0x1p-11
                          : actual.has_floats()        ? 0x1p-21
                                                       : 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i])
            ? std::isnan(actual[i])
            : std::abs(actual[i] - expected[i]) <= slack + rounding * std::abs(expected[i]))
      continue;
    return testing::AssertionFailure() << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult Succeeds(status_t status) {
  return testing::AssertionResult(status == status_t::success) << zendnnl_last_error();
}

inline testing::AssertionResult Succeeds(zendnnl_status status) {
  return testing::AssertionResult(status == ZENDNNL_OK) << zendnnl_last_error();
}

// Whether the last error holds `cause`. It is then cleared, so that it cannot answer for the next call.
inline testing::AssertionResult Blames(const std::string& cause) {
  const std::string message = zendnnl_last_error();
  zendnnl_set_last_error("");
  return testing::AssertionResult(message.find(cause) != std::string::npos) << "the message is: " << message;
}

inline testing::AssertionResult Fails(status_t status, const std::string& cause,
                                      status_t expected = status_t::failure) {
  if (status == expected) return Blames(cause);
  return testing::AssertionFailure() << "the status is " << static_cast<int>(status) << ": "
                                     << zendnnl_last_error();
}

inline testing::AssertionResult Fails(zendnnl_status status, const std::string& cause,
                                      zendnnl_status expected = ZENDNNL_INVALID) {
  if (status == expected) return Blames(cause);
  return testing::AssertionFailure() << "the status is " << status << ": " << zendnnl_last_error();
}

template <typename Desc>
Desc Blank() {
  Desc desc{};
  desc.size = sizeof desc;
  return desc;
}

// No enum has this value.
template <typename Enum>
constexpr Enum kUnknown = static_cast<Enum>(99);

}  // namespace zendnnl::test
