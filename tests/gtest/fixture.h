// What the bridge's suites share: a context for each ISA and thread count, arrays to hand to it, and
// checks.

#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "rust/cxx.h"
#include "tests/gtest/bridge/bridge.h"
#include "tests/gtest/bridge/operand.h"
#include "tests/gtest/estimate.h"
#include "tests/gtest/numbers.h"

namespace zendnnl::test {

using Shape = std::vector<size_t>;

// Sizes that reach both the bodies and the tails of vectors and tiles.
constexpr size_t kWidths[] = {1, 7, 16, 17, 65};
constexpr Type kFloats[] = {Type::f32, Type::bf16, Type::f16};

// A dense tensor, which the bridge takes as an operand or as an output.
class Array : public Numbers {
 public:
  // Every bit is set, so floats start as NaN.
  Array(Type type, const Shape& shape);
  // Repeats `values` until it is full.
  Array(Type type, const Shape& shape, const Doubles& values);
  static Array Random(unsigned seed, Type type, const Shape& shape);

  operator bridge::Operand() const;
  operator bridge::Output();
  friend std::ostream& operator<<(std::ostream& stream, const Array& array);

 private:
  std::string type_name_;
  Shape shape_;
};

// The bridge's view of a vector or an array.
template <typename Values>
auto SliceOf(Values& values) {
  return rust::Slice<std::remove_pointer_t<decltype(std::data(values))>>(std::data(values),
                                                                         std::size(values));
}

// Each of `values`, so many times in a row.
Doubles Spread(const Doubles& values, size_t times);

// Whether `actual` repeats `expected`, within the error of each and one rounding to a 16-bit type.
testing::AssertionResult Matches(const Array& actual, const Estimates& expected);

// Whether `call` throws a message that starts with `cause`, and leaves `output` as it was made.
testing::AssertionResult Refuses(const std::string& cause, const Array& output,
                                 const std::function<void()>& call);

// An instruction set, and a number of threads.
using Setup = std::pair<std::string, size_t>;

std::vector<Setup> Setups();
std::string SetupName(const testing::TestParamInfo<Setup>& info);

// Runs a test on each ISA that the CPU has, and reports the others as skipped.
class OnEveryIsa : public testing::TestWithParam<Setup> {
 protected:
  void SetUp() override;
  const bridge::Context& context() const { return **context_; }

 private:
  std::optional<rust::Box<bridge::Context>> context_;
};

}  // namespace zendnnl::test
