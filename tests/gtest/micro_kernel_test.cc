// The batch-reduce micro-kernel.

#include "tests/gtest/bridge/micro_kernel.h"

#include "tests/gtest/fixture.h"

namespace zendnnl::test {
namespace {

using MicroKernel = OnEveryIsa;

// The micro-kernel takes typed slices, where the other operators take views.
rust::Slice<float> Floats(Array& array) { return {reinterpret_cast<float*>(array.data()), array.size()}; }

TEST_P(MicroKernel, ABatchIsOneLongSumThatMayStartFromC) {
  constexpr size_t kBatch = 3, kM = 13, kK = 21;
  const Doubles values = Array::Random(1, Type::f32, {kBatch, kM, kK}).values();
  const std::vector<float> a(values.begin(), values.end());
  const Doubles joined =
      Tabulate(kM, kBatch * kK, [&](int row, int i) { return a[(i / kK * kM + row) * kK + i % kK]; });
  for (const size_t n : kWidths) {
    const Array b = Array::Random(2, Type::f32, {kBatch, kK, n});
    Estimates expected = Multiply(kM, kBatch * kK, n, Exactly(joined), Stored(b, n));
    Array c(Type::f32, {kM, n});
    bridge::plain_kernel(context(), kM, b, false)->accumulate(SliceOf(a), Floats(c));
    EXPECT_TRUE(Matches(c, expected));

    for (Estimate& sum : expected) sum = sum + sum;
    bridge::plain_kernel(context(), kM, b, true)->accumulate(SliceOf(a), Floats(c));
    EXPECT_TRUE(Matches(c, expected));
  }
}

TEST_P(MicroKernel, ScalesApplyToTheFinishedSumAndChangeBetweenCalls) {
  const uint8_t a[] = {2};
  const int32_t c[] = {4};
  const auto kernel = bridge::fused_kernel(context(), 1, Array(Type::s8, {1}, {3}));
  Array d(Type::f32, {1});
  kernel->run(SliceOf(a), SliceOf(c), {1, 3, 10, 1}, Floats(d));
  EXPECT_EQ(d[0], 3 * (4 + 2 * 3) + 10);
  kernel->run(SliceOf(a), SliceOf(c), {0.5, 3, 10, 5}, Floats(d));
  EXPECT_EQ(d[0], (0.5 * 3 * (4 + 2 * 3) + 10) / 5);
}

TEST_P(MicroKernel, AnErrorCrossesTheBridge) {
  const float too_few[] = {1};
  const auto kernel = bridge::plain_kernel(context(), 2, Array(Type::f32, {3, 4}, {1}), false);
  Array c(Type::f32, {2, 4});
  EXPECT_TRUE(Refuses("invalid offsets[0]:", c, [&] { kernel->accumulate(SliceOf(too_few), Floats(c)); }));
}

INSTANTIATE_TEST_SUITE_P(, MicroKernel, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
