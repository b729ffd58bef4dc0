// Arithmetic that carries the error which docs/contract.md allows a kernel in f32.

#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "tests/gtest/doubles.h"

namespace zendnnl::test {

// A true value, and the most that a kernel may differ from it. A plain number is exact.
struct Estimate {
  Estimate(double value = 0, double error = 0) : value(value), error(error) {}

  double value, error;
};

using Estimates = std::vector<Estimate>;

inline Estimates Exactly(const Doubles& values) { return {values.begin(), values.end()}; }

inline Doubles Values(const Estimates& estimates) {
  Doubles values;
  for (const Estimate& estimate : estimates) values.push_back(estimate.value);
  return values;
}

inline Estimate Rounded(Estimate x) { return {x.value, x.error + 0x1p-24 * (std::abs(x.value) + x.error)}; }
inline Estimate operator+(Estimate x, Estimate y) { return Rounded({x.value + y.value, x.error + y.error}); }
inline Estimate operator*(Estimate x, double y) { return Rounded({x.value * y, x.error * std::abs(y)}); }

// The result of a function, which is within so many units in the last place.
inline Estimate WithinUlps(double ulps, double value) {
  return {value, std::ldexp(ulps, std::ilogb(std::max<double>(std::abs(value), FLT_MIN)) - 23)};
}

// The bound on a sum of `count` terms of random data, whose magnitudes add up to `size`.
inline double SumError(size_t count, double size) { return 0x1p-23 * (2 + std::sqrt(count)) * size; }

// The sum of a(i) * b(i), of which only `a` may give estimates.
template <typename A, typename B>
Estimate Dot(size_t count, const A& a, const B& b) {
  double value = 0, size = 0, carried = 0;
  for (size_t i = 0; i < count; ++i) {
    const Estimate x = a(i);
    const double y = b(i);
    value += x.value * y, size += std::abs(x.value * y), carried += x.error * std::abs(y);
  }
  return {value, SumError(count, size) + carried};
}

// The product of a dense M x K matrix and a K x N one.
inline Estimates Multiply(int m, int k, int n, const Estimates& a, const Element& b) {
  Estimates c;
  for (int i = 0; i < m * n; ++i)
    c.push_back(Dot(k, [&](int j) { return a[i / n * k + j]; }, [&](int j) { return b(j, i % n); }));
  return c;
}

}  // namespace zendnnl::test
