// Attention.

#include "tests/gtest/bridge/attention.h"

#include "tests/gtest/fixture.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using Attention = OnEveryIsa;

TEST_P(Attention, ACausalMaskIsAlignedAsAsked) {
  // All scores are equal, so a query gives the mean of the values that it sees: none, one, two or three.
  const Doubles values = {2, 4, 6, 8, 10, 0}, means = {0, 0, 2, 4, 4, 6, 6, 4};
  const std::pair<const char*, std::vector<int>> cases[] = {
      {"top_left", {1, 2}},
      {"bottom_right", {2, 3}},
      {"top_left", {1, 2, 3, 3, 3, 3, 3, 3, 3, 3}},
      {"bottom_right", {0, 0, 0, 0, 0, 0, 0, 1, 2, 3}},
  };
  for (const size_t width : kWidths) {
    for (const auto& [causal, seen] : cases) {
      const Array query(Type::f32, {1, 1, seen.size(), width}, {0}), key(Type::f32, {1, 1, 3, width}, {1});
      const Array value(Type::f32, {1, 1, 3, 2 * width}, Spread(values, width));
      Array output(Type::f32, {1, 1, seen.size(), 2 * width});
      bridge::attention(context(), {query, key, value, {}, causal, 0}, output);

      Doubles expected;
      for (const int keys : seen) expected.insert(expected.end(), {means[2 * keys], means[2 * keys + 1]});
      EXPECT_TRUE(Matches(output, Exactly(Spread(expected, width)))) << causal;
    }
  }
}

TEST_P(Attention, GroupedQueriesTakeAScaleAndBothMasks) {
  constexpr size_t kHeads = 4, kSize = 19;
  // Decoding in one segment and in several, and a prefill.
  const std::tuple<Type, size_t, size_t> cases[] = {
      {Type::f16, 1, 7}, {Type::f32, 2, 600}, {Type::bf16, 40, 70}};
  for (const auto& [type, queries, keys] : cases) {
    const Array q = Array::Random(1, type, {1, kHeads, queries, kSize}),
                mask = Array::Random(2, type, {queries, keys});
    const Array k = Array::Random(3, type, {1, kHeads / 2, keys, kSize}),
                v = Array::Random(4, type, {1, kHeads / 2, keys, kSize});
    const Element added = [&, queries = queries, keys = keys](size_t query, size_t key) {
      return key + queries > query + keys ? -INFINITY : mask[query * keys + key];
    };
    // The bf16 dot product takes its weights in bf16.
    const std::string isa = std::get<0>(GetParam());
    const bool rounds_weights =
        type == Type::bf16 && (isa == "avx512_bf16" || isa == "amx" || isa == "neon_bf16");
    Estimates expected;
    for (size_t head = 0; head < kHeads; ++head) {
      const size_t cache = head / 2 * keys * kSize;
      const Estimates rows = Attend(
          queries, keys, kSize, 0.75, Stored(q, kSize, false, head * queries * kSize),
          Stored(k, kSize, false, cache), Stored(v, kSize, false, cache), added, rounds_weights ? 0x1p-8 : 0);
      expected.insert(expected.end(), rows.begin(), rows.end());
    }
    Array output(type, {1, kHeads, queries, kSize});
    bridge::attention(context(), {q, k, v, mask, "bottom_right", 0.75}, output);
    EXPECT_TRUE(Matches(output, expected));
  }
}

TEST_P(Attention, AnErrorCrossesTheBridge) {
  const Array query(Type::f32, {1, 4, 2, 3}), cache(Type::f32, {1, 3, 5, 3});
  Array output = query;
  EXPECT_TRUE(Refuses("invalid key:", output,
                      [&] { bridge::attention(context(), {query, cache, cache, {}, "", 0}, output); }));
}

INSTANTIATE_TEST_SUITE_P(, Attention, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
