// Layer, RMS and batch norms.

#include "tests/gtest/bridge/norm.h"

#include "tests/gtest/fixture.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using Norm = OnEveryIsa;

TEST_P(Norm, RowsTakeTermsAndAResidualAlsoInPlace) {
  constexpr size_t kRows = 6, kSize = 37;
  constexpr float kEpsilon = 0.01;
  const Array gamma = Array::Random(1, Type::bf16, {kSize}), beta = Array::Random(2, Type::f32, {kSize});
  for (const Type type : kFloats) {
    for (int choice = 0; choice < 16; ++choice) {
      const bool centres = choice & 1, has_terms = choice & 2, adds = choice & 4, in_place = choice & 8;
      const Array input = Array::Random(3, type, {kRows, kSize});
      Array residual = Array::Random(4, type, {kRows, kSize}),
            output = in_place ? input : Array(type, {kRows, kSize});

      // Every type holds these sums exactly.
      const Doubles x =
          Tabulate(1, input.size(), [&](int, int i) { return input[i] + (adds ? residual[i] : 0); });
      Estimates expected = Normalize(x, kSize, centres, kEpsilon);
      for (size_t i = 0; has_terms && i < x.size(); ++i)
        expected[i] = expected[i] * gamma[i % kSize] + beta[i % kSize];

      bridge::Norm call{{}, {}, {}, kEpsilon};
      if (!in_place) call.input = input;
      if (has_terms) call.scale = gamma, call.shift = beta;
      bridge::norm(context(), call, centres, adds ? bridge::Output(residual) : bridge::Output{}, output);
      EXPECT_TRUE(Matches(output, expected)) << "choice " << choice;
      EXPECT_EQ(residual.values() == x, adds) << "choice " << choice;
    }
  }
}

TEST_P(Norm, ABatchNormTakesItsChannelsFromAnyAxis) {
  const Shape shape = {3, 5, 18}, steps = {90, 18, 1};
  const Array x = Array::Random(1, Type::f32, shape);
  for (int axis = 0; axis < 3; ++axis) {
    const Shape channels = {shape[axis]};
    const Array mean = Array::Random(2, Type::f32, channels), variance(Type::f32, channels, {0, 0.5, 3, 15});
    const Array gamma = Array::Random(3, Type::f32, channels), beta = Array::Random(4, Type::f32, channels);
    Estimates expected;
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t c = i / steps[axis] % shape[axis];
      expected.push_back(Rounded(x[i] - mean[c]) * (1 / std::sqrt(variance[c] + 0.25)) * gamma[c] + beta[c]);
    }
    Array output(Type::f32, shape);
    bridge::batch_norm(context(), {x, gamma, beta, 0.25}, axis, mean, variance, output);
    EXPECT_TRUE(Matches(output, expected)) << "axis " << axis;
  }
}

TEST_P(Norm, AnErrorCrossesTheBridge) {
  Array output(Type::f32, {2, 3});
  EXPECT_TRUE(Refuses("invalid epsilon:", output,
                      [&] { bridge::norm(context(), {{}, {}, {}, -1}, true, {}, output); }));
}

INSTANTIATE_TEST_SUITE_P(, Norm, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
