// Functions of one, two and three operands.

#include "tests/gtest/bridge/elementwise.h"

#include "tests/gtest/fixture.h"
#include "zendnnl.h"

namespace zendnnl::test {
namespace {

using Elementwise = OnEveryIsa;

TEST_P(Elementwise, IdsTakeTheParametersThatOneDnnGivesThem) {
  // At x = -0.5, or 4 where that is outside the domain, with an alpha of 0.25 and a beta of 2.
  // clang-format off
  const std::pair<uint32_t, double> cases[] = {
      {0x20, -0.125},   {0x21, -0.462117}, {0x22, -0.098367}, {0x23, 0.25},      {0x24, 0.5},
      {0x25, 2},        {0x26, 1.875},     {0x27, 2.530396},  {0x28, 1},         {0x29, 0.377541},
      {0x2a, 0.606531}, {0x2b, -0.154286}, {0x2c, -0.234395}, {0x2d, 1.386294},  {0x2e, 0.25},
      {0x2f, 0.25},     {0x30, 0.0625},    {0x31, -0.154269}, {0x32, 0},         {0x33, -0.220744},
      {0x34, -0.5},
  };
  // clang-format on
  for (const auto& [id, expected] : cases) {
    const bool needs_positive = id == ZENDNNL_ELTWISE_SQRT || id == ZENDNNL_ELTWISE_LOG;
    Array x(Type::f32, {17}, {needs_positive ? 4 : -0.5});
    bridge::unary(context(), id, 0.25, 2, {}, x);
    // The table has six decimals.
    EXPECT_TRUE(Matches(x, {Estimate(expected, expected == std::round(expected) ? 0 : 1e-6)})) << "id " << id;
  }
}

TEST_P(Elementwise, OperandsOfAnyTypeAreBroadcast) {
  constexpr size_t kRows = 9, kCols = 37;
  const std::pair<uint32_t, Estimate (*)(double, double)> functions[] = {
      {ZENDNNL_BINARY_ADD, [](double x, double y) { return Rounded(x + y); }},
      {ZENDNNL_BINARY_SUB, [](double x, double y) { return Rounded(x - y); }},
      {ZENDNNL_BINARY_MUL, [](double x, double y) { return Rounded(x * y); }},
      {ZENDNNL_BINARY_DIV, [](double x, double y) { return Rounded(x / y); }},
      {ZENDNNL_BINARY_MAX, [](double x, double y) { return Estimate(std::max(x, y)); }},
      {ZENDNNL_BINARY_MIN, [](double x, double y) { return Estimate(std::min(x, y)); }},
      {ZENDNNL_BINARY_GE, [](double x, double y) { return Estimate(x >= y); }},
      {ZENDNNL_BINARY_LT, [](double x, double y) { return Estimate(x < y); }},
  };
  const Array x = Array::Random(1, Type::bf16, {kCols}), y(Type::f16, {kRows, 1}, {0.75, -0.125, 3, -0.5});
  Array output(Type::f32, {kRows, kCols});
  for (const auto& [id, function] : functions) {
    Estimates expected;
    for (size_t i = 0; i < output.size(); ++i) expected.push_back(function(x[i % kCols], y[i / kCols]));
    bridge::binary(context(), id, x, y, output);
    EXPECT_TRUE(Matches(output, expected)) << "id " << id;
  }

  const Array condition(Type::u8, {kRows, kCols}, {0, 1, 255, 0, 0});
  const Element chosen = [&](int row, int col) { return condition[row * kCols + col] ? x[col] : y[row]; };
  bridge::select(context(), condition, x, y, output);
  EXPECT_TRUE(Matches(output, Exactly(Tabulate(kRows, kCols, chosen))));
}

TEST_P(Elementwise, AnErrorCrossesTheBridge) {
  const Array three(Type::f32, {3}, {1});
  Array output(Type::f32, {3, 2});
  EXPECT_TRUE(Refuses("invalid y:", output,
                      [&] { bridge::binary(context(), ZENDNNL_BINARY_ADD, {}, three, output); }));
}

INSTANTIATE_TEST_SUITE_P(, Elementwise, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
