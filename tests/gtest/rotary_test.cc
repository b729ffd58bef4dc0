// The rotary embedding.

#include "tests/gtest/bridge/rotary.h"

#include "tests/gtest/fixture.h"

namespace zendnnl::test {
namespace {

using Rotary = OnEveryIsa;

TEST_P(Rotary, PairsAreHalvesOrNeighboursAndTheRestStays) {
  const Array cos(Type::f32, {2}, {0, -1}), sin(Type::f32, {2}, {1, 0});
  for (const size_t width : kWidths) {
    const Array heads(Type::f32, {width, 5}, {1, 2, 3, 4, 5});
    Array halves(Type::f32, {width, 5}), neighbours = halves;
    bridge::rotary(context(), heads, cos, sin, false, halves);
    EXPECT_TRUE(Matches(halves, {-3, -2, 1, -4, 5}));
    bridge::rotary(context(), heads, cos, sin, true, neighbours);
    EXPECT_TRUE(Matches(neighbours, {-2, 1, -3, -4, 5}));
  }
}

TEST_P(Rotary, TheHeadsOfATokenShareItsAngles) {
  constexpr size_t kTokens = 5, kHeads = 3, kPairs = 21;
  const Array cos = Array::Random(1, Type::f32, {kTokens, 1, kPairs}),
              sin = Array::Random(2, Type::f32, {kTokens, 1, kPairs});
  for (const Type type : kFloats) {
    for (const bool interleaved : {false, true}) {
      Array x = Array::Random(3, type, {kTokens, kHeads, 2 * kPairs});
      Estimates expected(x.size());
      for (size_t pair = 0; pair < x.size() / 2; ++pair) {
        const size_t head = pair / kPairs, angle = head / kHeads * kPairs + pair % kPairs;
        const size_t i = interleaved ? 2 * pair : head * kPairs + pair, j = i + (interleaved ? 1 : kPairs);
        expected[i] = Rounded(x[i] * cos[angle]) + Rounded(-x[j] * sin[angle]);
        expected[j] = Rounded(x[j] * cos[angle]) + Rounded(x[i] * sin[angle]);
      }
      bridge::rotary(context(), {}, cos, sin, interleaved, x);
      EXPECT_TRUE(Matches(x, expected)) << "interleaved " << interleaved;
    }
  }
}

TEST_P(Rotary, AnErrorCrossesTheBridge) {
  const Array angles(Type::f32, {3}, {1});
  Array output(Type::f32, {2, 5});
  EXPECT_TRUE(
      Refuses("invalid cos:", output, [&] { bridge::rotary(context(), {}, angles, angles, false, output); }));
}

INSTANTIATE_TEST_SUITE_P(, Rotary, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
