// What the suites share: a context for each level and thread count, and matrices to hand to it.

#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "rust/cxx.h"
#include "tests/gtest/bridge/bridge.h"

namespace zendnnl::test {

// A matrix with a NaN after each of its stored rows.
class Matrix {
 public:
  Matrix(size_t rows, size_t cols, bool transposed = false)
      : rows_(rows),
        cols_(cols),
        transposed_(transposed),
        values_((transposed ? cols : rows) * stride(), std::numeric_limits<float>::quiet_NaN()) {}

  // Values between -1 and 1.
  static Matrix Random(unsigned seed, size_t rows, size_t cols, bool transposed = false) {
    std::minstd_rand engine(seed);
    std::uniform_real_distribution<float> uniform(-1, 1);
    Matrix matrix(rows, cols, transposed);
    for (size_t row = 0; row < rows; ++row) {
      for (size_t col = 0; col < cols; ++col) matrix.values_[matrix.Index(row, col)] = uniform(engine);
    }
    return matrix;
  }

  size_t rows() const { return rows_; }
  size_t cols() const { return cols_; }
  size_t stride() const { return (transposed_ ? rows_ : cols_) + 1; }
  double at(size_t row, size_t col) const { return values_[Index(row, col)]; }

  bridge::View view() const {
    return {{values_.data(), values_.size()}, rows_, cols_, stride(), transposed_};
  }
  rust::Slice<const float> first_row() const { return {values_.data(), cols_}; }
  rust::Slice<float> memory() { return {values_.data(), values_.size()}; }

 private:
  size_t Index(size_t row, size_t col) const {
    return transposed_ ? col * stride() + row : row * stride() + col;
  }

  size_t rows_;
  size_t cols_;
  bool transposed_;
  std::vector<float> values_;
};

// Runs a test on each level that the CPU has, and reports the others as skipped.
class OnEveryLevel : public testing::TestWithParam<std::tuple<std::string, size_t>> {
 public:
  static auto Parameters() {
    std::vector<std::string> names;
    for (const rust::String& name : bridge::isa_names()) names.emplace_back(name);
    return testing::Combine(testing::ValuesIn(names), testing::Values<size_t>(1, 2));
  }

  static std::string Name(const testing::TestParamInfo<ParamType>& info) {
    return std::get<0>(info.param) + "_threads_" + std::to_string(std::get<1>(info.param));
  }

 protected:
  void SetUp() override {
    const auto& [isa, threads] = GetParam();
    context_ = bridge::new_context(isa, threads);
    if (std::string(context().isa()) != isa) GTEST_SKIP() << "this CPU lacks " << isa;
  }

  const bridge::Context& context() const { return **context_; }

 private:
  std::optional<rust::Box<bridge::Context>> context_;
};

}  // namespace zendnnl::test
