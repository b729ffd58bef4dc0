// The Rust matmul against plain C++ in double precision.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>

#include "tests/gtest/fixture.h"

namespace zendnnl::test {
namespace {

using bridge::PostOpKind;

struct Sum {
  double value = 0;
  double tolerance = 0;
};

// One element of a * b, with the contract's bound for random data.
Sum Dot(const Matrix& a, const Matrix& b, size_t row, size_t col) {
  double value = 0, magnitude = 0;
  for (size_t i = 0; i < a.cols(); ++i) {
    value += a.at(row, i) * b.at(i, col);
    magnitude += std::abs(a.at(row, i) * b.at(i, col));
  }
  return {value, 0x1p-23 * (2 + std::sqrt(a.cols())) * magnitude};
}

testing::AssertionResult Matches(const Matrix& c, const std::function<Sum(size_t, size_t)>& oracle) {
  for (size_t row = 0; row < c.rows(); ++row) {
    for (size_t col = 0; col < c.cols(); ++col) {
      const Sum expected = oracle(row, col);
      if (!(std::abs(c.at(row, col) - expected.value) <= expected.tolerance)) {
        return testing::AssertionFailure() << "element (" << row << ", " << col << ") is " << c.at(row, col)
                                           << ", not " << expected.value << " +- " << expected.tolerance;
      }
    }
    if (!std::isnan(c.at(row, c.cols()))) return testing::AssertionFailure() << "row " << row << " overran";
  }
  return testing::AssertionSuccess();
}

class Matmul : public OnEveryLevel {
 protected:
  // Checks one shape with both transposes of both operands, and with plain and packed weights.
  void CheckEveryLayout(size_t m, size_t k, size_t n) {
    const Matrix a[] = {Matrix::Random(1, m, k), Matrix::Random(1, m, k, true)};
    const Matrix b[] = {Matrix::Random(2, k, n), Matrix::Random(2, k, n, true)};
    std::vector<Sum> expected;
    for (size_t i = 0; i < m * n; ++i) expected.push_back(Dot(a[0], b[1], i / n, i % n));

    for (int layout = 0; layout < 8; ++layout) {
      const bool transpose_a = layout & 1, transpose_b = layout & 2, pack = layout & 4;
      Matrix c(m, n);
      context().matmul({a[transpose_a].view(), b[transpose_b].view(), pack, 1, 0, {}, {}}, c.memory(),
                       c.stride());
      ASSERT_TRUE(Matches(c, [&](size_t row, size_t col) { return expected[row * n + col]; }))
          << m << "x" << k << "x" << n << ", transpose_a " << transpose_a << ", transpose_b " << transpose_b
          << ", pack " << pack;
    }
  }
};

TEST_P(Matmul, EveryEdgeOfATile) {
  for (size_t m = 1; m <= 13; ++m) {
    for (size_t k : {1, 4, 7, 67}) {
      for (size_t n : {1, 3, 4, 5, 8, 15, 16, 17, 32, 33, 48, 63, 64, 65, 128, 255, 256, 273}) {
        ASSERT_NO_FATAL_FAILURE(CheckEveryLayout(m, k, n));
      }
    }
  }
}

TEST_P(Matmul, ShapesOfManyBlocks) {
  CheckEveryLayout(1, 9000, 530);
  CheckEveryLayout(16, 2100, 530);
  CheckEveryLayout(25, 1030, 1100);
  CheckEveryLayout(530, 1030, 70);
  CheckEveryLayout(2100, 20, 70);
}

TEST_P(Matmul, EachActivationFollowsAlphaBetaAndBias) {
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const std::pair<PostOpKind, std::function<double(double)>> activations[] = {
      {PostOpKind::Relu, [](double x) { return std::max(x, 0.0); }},
      {PostOpKind::LeakyRelu, [](double x) { return x > 0 ? x : 0.25 * x; }},
      {PostOpKind::GeluErf, [](double x) { return 0.5 * x * (1 + std::erf(x / std::sqrt(2.0))); }},
      {PostOpKind::GeluTanh,
       [](double x) { return 0.5 * x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))); }},
      {PostOpKind::Sigmoid, sigmoid},
      {PostOpKind::Swish, [&](double x) { return x * sigmoid(0.25 * x); }},
      {PostOpKind::Tanh, [](double x) { return std::tanh(x); }},
      {PostOpKind::Clip, [](double x) { return std::clamp(x, 0.25, 1.5); }},
  };
  const size_t m = 17, k = 9, n = 83;
  const Matrix a = Matrix::Random(1, m, k), b = Matrix::Random(2, k, n), bias = Matrix::Random(3, 1, n);
  const Matrix old = Matrix::Random(4, m, n);

  for (const auto& [kind, function] : activations) {
    const bridge::PostOp post_op{kind, 0.25, 1.5, {}};
    Matrix c = old;
    context().matmul({a.view(), b.view(), true, 2, -0.5, bias.first_row(), {&post_op, 1}}, c.memory(),
                     c.stride());
    EXPECT_TRUE(Matches(c,
                        [&, &function = function](size_t row, size_t col) {
                          const Sum sum = Dot(a, b, row, col);
                          const double x = 2 * sum.value - 0.5 * old.at(row, col) + bias.at(0, col);
                          // No slope is above 1.13. The second term covers the roundings and the function's 4
                          // ULP.
                          return Sum{function(x), 2 * 1.13 * sum.tolerance + 0x1p-21 * (1.5 + std::abs(x))};
                        }))
        << "post-op " << static_cast<int>(kind);
  }
}

TEST_P(Matmul, BinaryOperandsBroadcastAlongEitherAxis) {
  const size_t m = 17, k = 9, n = 83;
  const Matrix a = Matrix::Random(1, m, k), b = Matrix::Random(2, k, n);
  const Matrix operands[] = {Matrix::Random(3, m, n), Matrix::Random(4, m, n, true), Matrix::Random(5, 1, n),
                             Matrix::Random(6, m, 1), Matrix::Random(7, 1, 1)};
  const auto broadcast = [](const Matrix& x, size_t row, size_t col) {
    return x.at(row % x.rows(), col % x.cols());
  };

  for (const Matrix& term : operands) {
    for (const Matrix& factor : operands) {
      const bridge::PostOp post_ops[] = {{PostOpKind::Add, 0, 0, term.view()},
                                         {PostOpKind::Mul, 0, 0, factor.view()}};
      Matrix c(m, n);
      context().matmul({a.view(), b.view(), false, 1, 0, {}, {post_ops, 2}}, c.memory(), c.stride());
      EXPECT_TRUE(Matches(c, [&](size_t row, size_t col) {
        const Sum sum = Dot(a, b, row, col);
        const double value = (sum.value + broadcast(term, row, col)) * broadcast(factor, row, col);
        return Sum{value, sum.tolerance + 0x1p-23 * std::abs(value)};
      }));
    }
  }
}

// Random bytes, and how to read them as each integer type.
class Integers {
 public:
  Integers(std::string type, size_t rows, size_t cols)
      : type_(std::move(type)), rows_(rows), cols_(cols), bytes_(rows * cols) {
    std::generate(bytes_.begin(), bytes_.end(), std::mt19937(rows + cols));
  }

  int at(size_t row, size_t col) const {
    const size_t i = row * cols_ + col;
    const int bits = type_[1] - '0', code = bits == 8 ? bytes_[i] : bytes_[i / 2] >> (i % 2 * 4) & 15;
    return type_[0] == 's' && code >> (bits - 1) ? code - (1 << bits) : code;
  }

  bridge::Bytes view() const { return {type_, {bytes_.data(), bytes_.size()}, rows_, cols_}; }

 private:
  std::string type_;
  size_t rows_;
  size_t cols_;
  std::vector<uint8_t> bytes_;
};

TEST_P(Matmul, IntegersAreExactOverTheirWholeRange) {
  for (const auto& [m, k, n] :
       {std::tuple<size_t, size_t, size_t>{1, 2501, 273}, {7, 67, 33}, {31, 2100, 65}}) {
    for (const char* a_type : {"u8", "s8"}) {
      for (const char* b_type : {"s8", "u8", "s4", "u4"}) {
        const Integers a(a_type, m, k), b(b_type, k, n);
        std::vector<int32_t> expected(m * n);
        for (size_t i = 0; i < m * n * k; ++i)
          expected[i / k] += a.at(i / k / n, i % k) * b.at(i % k, i / k % n);

        for (bool pack : {false, true}) {
          std::vector<int32_t> c(m * n, -1);
          context().integer_matmul(a.view(), b.view(), pack, {c.data(), c.size()});
          ASSERT_EQ(c, expected) << a_type << " by " << b_type << ", " << m << " rows, pack " << pack;
        }
      }
    }
  }
}

TEST_P(Matmul, AnErrorCrossesTheBridgeAndLeavesTheOutputAlone) {
  const Matrix a = Matrix::Random(1, 2, 3), b = Matrix::Random(2, 4, 2), old = Matrix::Random(3, 2, 2);
  Matrix c = old;
  try {
    context().matmul({a.view(), b.view(), false, 1, 0, {}, {}}, c.memory(), c.stride());
    FAIL() << "the shapes do not fit";
  } catch (const rust::Error& error) {
    EXPECT_STREQ(error.what(), "invalid b: expected 3 rows, as a is 2x3, found 4x2");
  }
  EXPECT_TRUE(Matches(c, [&](size_t row, size_t col) { return Sum{old.at(row, col), 0}; }));
}

INSTANTIATE_TEST_SUITE_P(, Matmul, OnEveryLevel::Parameters(), OnEveryLevel::Name);

}  // namespace
}  // namespace zendnnl::test
