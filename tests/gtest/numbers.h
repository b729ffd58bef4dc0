// Numbers in the bytes of any type. Only the names and sizes of the types come from the library.

#pragma once

#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include "common/data_types.hpp"
#include "tests/gtest/doubles.h"

namespace zendnnl::test {

using Type = common::data_type_t;

class Numbers {
 public:
  // Floats start as NaN.
  Numbers(Type type, size_t count) : type_(type), count_(count), bytes_((count * bits() + 7) / 8, 0xff) {}

  Numbers(Type type, const Doubles& values) : Numbers(type, values.size()) {
    for (size_t i = 0; i < count_; ++i) Set(i, values[i]);
  }

  // Integers cover their type's range, up to a byte. Floats are 64ths from -1 to 1, which every format holds.
  static Numbers Random(unsigned seed, Type type, size_t count) {
    std::mt19937 engine(seed);
    Numbers numbers(type, count);
    for (size_t i = 0; i < count; ++i) {
      const int number = static_cast<int>(engine() % 256) - 128;
      numbers.Set(i, numbers.has_floats() ? number / 2 / 64.0 : number);
    }
    return numbers;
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

// Random rows of floats, or of integers that are each followed by a scale and a bias.
struct EmbeddingTable {
  EmbeddingTable(Type type, Type scale_type, int rows, int cols) {
    for (int row = 0; row < rows; ++row) {
      const Numbers codes = Numbers::Random(row, type, cols), tail(scale_type, {0.25 * (row + 1), row - 3.0});
      bytes.insert(bytes.end(), codes.data(), codes.data() + codes.bytes());
      if (!codes.has_floats()) bytes.insert(bytes.end(), tail.data(), tail.data(2));
      for (const double code : codes.values())
        values.push_back(codes.has_floats() ? code : tail[0] * code + tail[1]);
    }
  }

  std::vector<uint8_t> bytes;
  // What the rows stand for, which f32 holds exactly.
  Doubles values;
};

}  // namespace zendnnl::test
