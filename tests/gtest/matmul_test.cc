// The Rust matmul against plain C++ in double precision.

#include "tests/gtest/bridge/matmul.h"

#include <limits>

#include "tests/gtest/fixture.h"
#include "zendnnl.h"

namespace zendnnl::test {
namespace {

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

// One element of a * b.
Estimate Sum(const Matrix& a, const Matrix& b, size_t row, size_t col) {
  return Dot(a.cols(), [&](size_t i) { return a.at(row, i); }, [&](size_t i) { return b.at(i, col); });
}

testing::AssertionResult Matches(const Matrix& c, const std::function<Estimate(size_t, size_t)>& oracle) {
  for (size_t row = 0; row < c.rows(); ++row) {
    for (size_t col = 0; col < c.cols(); ++col) {
      const Estimate expected = oracle(row, col);
      if (!(std::abs(c.at(row, col) - expected.value) <= expected.error)) {
        return testing::AssertionFailure() << "element (" << row << ", " << col << ") is " << c.at(row, col)
                                           << ", not " << expected.value << " +- " << expected.error;
      }
    }
    if (!std::isnan(c.at(row, c.cols()))) return testing::AssertionFailure() << "row " << row << " overran";
  }
  return testing::AssertionSuccess();
}

class Matmul : public OnEveryIsa {
 protected:
  // Checks one shape with both transposes of both operands, and with plain and packed weights.
  void CheckEveryLayout(size_t m, size_t k, size_t n) {
    const Matrix a[] = {Matrix::Random(1, m, k), Matrix::Random(1, m, k, true)};
    const Matrix b[] = {Matrix::Random(2, k, n), Matrix::Random(2, k, n, true)};
    Estimates expected;
    for (size_t i = 0; i < m * n; ++i) expected.push_back(Sum(a[0], b[1], i / n, i % n));

    for (int layout = 0; layout < 8; ++layout) {
      const bool transpose_a = layout & 1, transpose_b = layout & 2, pack = layout & 4;
      Matrix c(m, n);
      bridge::matmul(context(), {a[transpose_a].view(), b[transpose_b].view(), pack, 1, 0, {}, {}},
                     c.memory(), c.stride());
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
  const std::tuple<uint32_t, float, double (*)(double)> activations[] = {
      {ZENDNNL_ELTWISE_RELU, 0, [](double x) { return std::max(x, 0.0); }},
      {ZENDNNL_ELTWISE_RELU, 0.25, [](double x) { return x > 0 ? x : 0.25 * x; }},
      {ZENDNNL_ELTWISE_GELU_ERF, 0, Gelu},
      {ZENDNNL_ELTWISE_GELU_TANH, 0, GeluTanh},
      {ZENDNNL_ELTWISE_LOGISTIC, 0, Sigmoid},
      {ZENDNNL_ELTWISE_SWISH, 0.25, [](double x) { return x * Sigmoid(0.25 * x); }},
      {ZENDNNL_ELTWISE_TANH, 0, [](double x) { return std::tanh(x); }},
      {ZENDNNL_ELTWISE_CLIP, 0.25, [](double x) { return std::clamp(x, 0.25, 1.5); }},
  };
  const size_t m = 17, k = 9, n = 83;
  const Matrix a = Matrix::Random(1, m, k), b = Matrix::Random(2, k, n), bias = Matrix::Random(3, 1, n);
  const Matrix old = Matrix::Random(4, m, n);

  for (const auto& [id, alpha, function] : activations) {
    const bridge::PostOp post_op{id, alpha, 1.5, {}};
    const auto oracle = [&, function = function](size_t row, size_t col) {
      const Estimate sum = Sum(a, b, row, col);
      const double x = 2 * sum.value - 0.5 * old.at(row, col) + bias.at(0, col);
      // No slope is above 1.13. The second term covers the roundings and the function's 4 ULP.
      return Estimate(function(x), 2 * 1.13 * sum.error + 0x1p-21 * (1.5 + std::abs(x)));
    };
    Matrix c = old;
    bridge::matmul(context(), {a.view(), b.view(), true, 2, -0.5, bias.first_row(), {&post_op, 1}},
                   c.memory(), c.stride());
    EXPECT_TRUE(Matches(c, oracle)) << "post-op " << id << ", alpha " << alpha;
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
      const bridge::PostOp post_ops[] = {{ZENDNNL_BINARY_ADD, 0, 0, term.view()},
                                         {ZENDNNL_BINARY_MUL, 0, 0, factor.view()}};
      Matrix c(m, n);
      bridge::matmul(context(), {a.view(), b.view(), false, 1, 0, {}, {post_ops, 2}}, c.memory(), c.stride());
      EXPECT_TRUE(Matches(c, [&](size_t row, size_t col) {
        const Estimate sum = Sum(a, b, row, col);
        const double value = (sum.value + broadcast(term, row, col)) * broadcast(factor, row, col);
        return Estimate{value, sum.error + 0x1p-23 * std::abs(value)};
      }));
    }
  }
}

TEST_P(Matmul, IntegersAreExactOverTheirWholeRange) {
  for (const auto& [m, k, n] :
       {std::tuple<size_t, size_t, size_t>{1, 2501, 273}, {7, 67, 33}, {31, 2100, 65}}) {
    for (const Type a_type : {Type::u8, Type::s8}) {
      for (const Type b_type : {Type::s8, Type::u8, Type::s4, Type::u4}) {
        const Array a = Array::Random(1, a_type, {m, k}), b = Array::Random(2, b_type, {k, n});
        const Doubles x = a.values(), y = b.values();
        Doubles expected(m * n);
        for (size_t i = 0; i < m * k; ++i) {
          for (size_t col = 0; col < n; ++col) expected[i / k * n + col] += x[i] * y[i % k * n + col];
        }

        for (bool pack : {false, true}) {
          Array c(Type::s32, {m, n});
          bridge::multiply(context(), a, b, pack, c);
          ASSERT_TRUE(Matches(c, Exactly(expected))) << a << " by " << b << ", pack " << pack;
        }
      }
    }
  }
}

TEST_P(Matmul, AnErrorCrossesTheBridgeAndLeavesTheOutputAlone) {
  const Matrix a = Matrix::Random(1, 2, 3), b = Matrix::Random(2, 4, 2), old = Matrix::Random(3, 2, 2);
  Matrix c = old;
  try {
    bridge::matmul(context(), {a.view(), b.view(), false, 1, 0, {}, {}}, c.memory(), c.stride());
    FAIL() << "the shapes do not fit";
  } catch (const rust::Error& error) {
    EXPECT_STREQ(error.what(), "invalid b: expected 3 rows, as a is 2x3, found 4x2");
  }
  EXPECT_TRUE(Matches(c, [&](size_t row, size_t col) { return Estimate{old.at(row, col), 0}; }));
}

INSTANTIATE_TEST_SUITE_P(, Matmul, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
