// Matrices and functions in double precision.

#pragma once

#include <cmath>
#include <functional>
#include <vector>

namespace zendnnl::test {

using Doubles = std::vector<double>;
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
inline double GeluTanh(double x) {
  return x * (1 + std::tanh(std::sqrt(2 / std::acos(-1.0)) * (x + 0.044715 * x * x * x))) / 2;
}

}  // namespace zendnnl::test
