// Convolution and pooling.

#include "tests/gtest/bridge/image.h"

#include "tests/gtest/fixture.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using Conv = OnEveryIsa;
using Pool = OnEveryIsa;

constexpr bridge::Motion kPlain{{1, 1}, {1, 1}, {}};

bridge::Motion MotionOf(const Windows& windows) {
  return {windows.strides, windows.dilation, windows.padding};
}

TEST_P(Conv, IsACrossCorrelationWithZeroPadding) {
  for (const size_t channels : kWidths) {
    const Array filter(Type::f32, {2, 2, 1, channels}, Spread({1, 10, 100, 1000}, channels));
    // All the outputs read one channel, or each reads its own.
    for (const size_t groups : {size_t{1}, channels}) {
      const Array image(Type::f32, {1, 2, 2, groups}, Spread({1, 2, 3, 4}, groups));
      Array output(Type::f32, {1, 2, 2, channels});
      bridge::conv(context(), {image, filter, groups, false, {}, {{1, 1}, {1, 1}, {1, 0, 0, 1}}}, output);
      EXPECT_TRUE(Matches(output, Exactly(Spread({2100, 200, 4321, 402}, channels)))) << groups << " groups";
    }
  }
}

TEST_P(Conv, AnOutputOnePixelWideMovesDownByItsOwnStride) {
  const Array image(Type::f32, {1, 4, 3, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}),
      filter(Type::f32, {3, 3, 1, 16}, {1});
  Array output(Type::f32, {1, 2, 1, 16});
  bridge::conv(context(), {image, filter, 1, false, {}, {{1, 2}, {1, 1}, {}}}, output);
  EXPECT_TRUE(Matches(output, Exactly(Spread({45, 72}, 16))));
}

TEST_P(Conv, TakesPlainGroupedAndDepthwiseFiltersAlsoPacked) {
  constexpr size_t kInputs = 18, kOutputs = 36;
  const Windows windows{2, {7, 9}, {3, 2}, {2, 1}, {1, 2}, {2, 0, 1, 3}};
  const Array bias = Array::Random(1, Type::f32, {kOutputs});
  for (const Type type : kFloats) {
    for (const size_t groups : {1, 3, 18}) {
      const Array images = Array::Random(2, type, {2, 7, 9, kInputs}),
                  filter = Array::Random(3, type, {3, 2, kInputs / groups, kOutputs});
      Estimates expected = Convolve(windows, groups, kInputs / groups, kOutputs / groups,
                                    Stored(images, kInputs), Stored(filter, kOutputs));
      for (size_t i = 0; i < expected.size(); ++i) expected[i] = expected[i] + bias[i % kOutputs];
      for (const bool pack : {false, true}) {
        Array output(type, {2, windows.Along(0), windows.Along(1), kOutputs});
        bridge::conv(context(), {images, filter, groups, pack, bias, MotionOf(windows)}, output);
        EXPECT_TRUE(Matches(output, expected)) << groups << " groups, pack " << pack;
      }
    }
  }
}

TEST_P(Conv, AnErrorCrossesTheBridge) {
  const Array image(Type::f32, {1, 3, 3, 4}), filter(Type::f32, {2, 2, 4, 2});
  Array output(Type::f32, {1, 2, 2, 2});
  EXPECT_TRUE(Refuses("invalid groups:", output,
                      [&] { bridge::conv(context(), {image, filter, 3, false, {}, kPlain}, output); }));
}

TEST_P(Pool, TakesTheGreatestOrEitherMean) {
  constexpr size_t kChannels = 19;
  const Windows windows{2, {7, 9}, {3, 2}, {2, 1}, {1, 1}, {2, 0, 0, 1}};
  for (const Type type : kFloats) {
    const Array images = Array::Random(1, type, {2, 7, 9, kChannels});
    for (const std::string kind : {"max", "average", "average_with_padding"}) {
      Array output(type, {2, windows.Along(0), windows.Along(1), kChannels});
      Estimates expected;
      for (size_t i = 0; i < output.size(); ++i) {
        std::vector<std::pair<double, double>> taps;
        for (size_t tap = 0; tap < windows.taps(); ++tap) {
          const int pixel = windows.Pixel(i / kChannels, tap);
          if (pixel >= 0) taps.emplace_back(images[pixel * kChannels + i % kChannels], 1);
        }
        if (kind == "average_with_padding") taps.resize(windows.taps(), {0, 1});
        expected.push_back(Reduce(kind == "max" ? "max" : "mean", taps));
      }
      bridge::pool(context(), {kind, images, windows.window, MotionOf(windows)}, output);
      EXPECT_TRUE(Matches(output, expected)) << kind;
    }
  }
}

TEST_P(Pool, AnErrorCrossesTheBridge) {
  const Array image(Type::f32, {1, 4, 4, 1});
  Array output = image;
  EXPECT_TRUE(Refuses("invalid window:", output,
                      [&] { bridge::pool(context(), {"max", image, {5, 1}, kPlain}, output); }));
}

INSTANTIATE_TEST_SUITE_P(, Conv, testing::ValuesIn(Setups()), SetupName);
INSTANTIATE_TEST_SUITE_P(, Pool, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
