// Softmax.

#include "tests/gtest/bridge/softmax.h"

#include "tests/gtest/fixture.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using Softmax = OnEveryIsa;

TEST_P(Softmax, EveryModeRunsAlongEveryAxis) {
  const Shape shape = {3, 5, 18}, steps = {90, 18, 1};
  for (const Type type : kFloats) {
    const Array scores = Array::Random(1, type, shape);
    for (int axis = -3; axis < 3; ++axis) {
      for (int mode = 0; mode < 4; ++mode) {
        const bool log = mode & 1, softmin = mode & 2;
        const int along = (axis + 3) % 3;
        Array output(type, shape);
        bridge::softmax(context(), {scores, axis, log, softmin}, output);
        EXPECT_TRUE(Matches(output, SharesAlong(scores.values(), shape[along], steps[along], log, softmin)))
            << "axis " << axis << ", log " << log << ", softmin " << softmin;
      }
    }
  }
}

TEST_P(Softmax, AnErrorCrossesTheBridge) {
  Array output(Type::f32, {2, 3});
  EXPECT_TRUE(
      Refuses("invalid axis:", output, [&] { bridge::softmax(context(), {{}, 2, false, false}, output); }));
}

INSTANTIATE_TEST_SUITE_P(, Softmax, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
