// The statistics of two tensors' differences.

#include "tests/gtest/bridge/compare.h"

#include "tests/gtest/fixture.h"

namespace zendnnl::test {
namespace {

using Compare = OnEveryIsa;

TEST_P(Compare, EachStatisticIsAsDefined) {
  for (const size_t width : kWidths) {
    const Array expected(Type::f32, {4 * width}, {0, 2, -4, 8}),
        actual(Type::f32, {4 * width}, {1, 2.5, -1, 6});
    Array deviations(Type::f32, {4 * width});
    const auto [match, most, mean, least, relative] =
        bridge::compare(context(), expected, actual, 1, deviations);
    EXPECT_EQ((Doubles{match, most, mean, least, relative}), (Doubles{50, 3, 1.625, 0.5, 0.3125}))
        << expected;
    EXPECT_TRUE(Matches(deviations, {1, 0.5, 3, 2}));
  }
}

TEST_P(Compare, AnErrorCrossesTheBridge) {
  const Array ones(Type::f32, {2}, {1}), odd(Type::f32, {2}, {1, NAN});
  Array output(Type::f32, {2});
  EXPECT_TRUE(
      Refuses("invalid actual[1]:", output, [&] { bridge::compare(context(), ones, odd, 0, output); }));
}

INSTANTIATE_TEST_SUITE_P(, Compare, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
