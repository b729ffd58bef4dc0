// Converting and quantising.

#include "tests/gtest/bridge/reorder.h"

#include "tests/gtest/fixture.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using Reorder = OnEveryIsa;

TEST_P(Reorder, TheEvenElementIsInTheLowHalfOfAByte) {
  Array codes(Type::s4, {3}, {0});
  codes.data()[1] = 0xaa;
  bridge::reorder(context(), Array(Type::f32, {3}, {1, -2, 3}), {}, {}, codes);
  EXPECT_EQ(codes.data()[0], 0xe1);
  EXPECT_EQ(codes.data()[1], 0xa3);
}

TEST_P(Reorder, QuantisesAtEveryGranularityAndBack) {
  constexpr size_t kRows = 6, kCols = 20;
  const Shape shape = {2, kRows, kCols};
  const Array source = Array::Random(1, Type::bf16, shape);
  for (const Shape& blocks : {Shape{1, 1}, {1, 20}, {6, 1}, {3, 20}, {6, 4}}) {
    const Array scales(Type::f32, blocks, {0x1p-5, 0x1p-8, 0x1p-6, 0x1p-7, 0x1p-9}),
        zeros(Type::s32, blocks, {100, 3, 250});
    Estimates expected_codes, expected_values;
    for (size_t i = 0; i < source.size(); ++i) {
      const size_t block = i / kCols % kRows * blocks[0] / kRows * blocks[1] + i % kCols * blocks[1] / kCols;
      const double code = Quantize(source[i], scales[block], zeros[block], 0, 255);
      expected_codes.push_back(code), expected_values.push_back((code - zeros[block]) * scales[block]);
    }
    Array codes(Type::u8, shape), values(Type::f32, shape);
    bridge::reorder(context(), source, {}, {scales, zeros}, codes);
    EXPECT_TRUE(Matches(codes, expected_codes)) << "scales of " << scales;
    bridge::reorder(context(), codes, {scales, zeros}, {}, values);
    EXPECT_TRUE(Matches(values, expected_values)) << "scales of " << scales;
  }
}

TEST_P(Reorder, DynamicScalesSpanEachGroup) {
  constexpr size_t kRows = 3, kGroups = 2, kSize = 34;
  const Array source = Array::Random(1, Type::f32, {kRows, kGroups * kSize});
  const Doubles x = source.values();
  for (const auto& [type, lowest, highest] :
       {std::tuple{Type::s8, -128, 127}, {Type::s4, -8, 7}, {Type::u8, 0, 255}, {Type::u4, 0, 15}}) {
    const bool is_signed = lowest < 0;
    Array codes(type, {kRows, kGroups * kSize}), scales(Type::f32, {kRows, kGroups}),
        zeros(Type::s32, {kRows, kGroups}, {0});
    bridge::quantize_dynamically(context(), source, scales,
                                 is_signed ? bridge::Output{} : bridge::Output(zeros), codes);

    Estimates expected_scales, expected_zeros, expected_codes;
    for (size_t group = 0; group < scales.size(); ++group) {
      const auto first = x.begin() + group * kSize;
      const auto [least, most] = std::minmax_element(first, first + kSize);
      expected_scales.push_back(Rounded((is_signed ? std::max(*most, -*least) : *most - *least) / highest));
      // A quotient is rounded to f32 before it is rounded to an integer, which can make it a tie.
      const auto steps = [&](double value) { return static_cast<float>(value / scales[group]); };
      expected_zeros.push_back(is_signed ? 0 : std::nearbyint(steps(-*least)));
      for (size_t i = 0; i < kSize; ++i)
        expected_codes.push_back(Quantize(steps(first[i]), 1, zeros[group], lowest, highest));
    }
    EXPECT_TRUE(Matches(scales, expected_scales)) << "for " << codes;
    EXPECT_TRUE(Matches(zeros, expected_zeros)) << "for " << codes;
    EXPECT_TRUE(Matches(codes, expected_codes));
  }
}

TEST_P(Reorder, AnErrorCrossesTheBridge) {
  const Array source(Type::f32, {6, 4}, {1});
  Array output(Type::s8, {4, 6});
  EXPECT_TRUE(
      Refuses("invalid output:", output, [&] { bridge::reorder(context(), source, {}, {}, output); }));
}

INSTANTIATE_TEST_SUITE_P(, Reorder, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
