// Look-ups and bags.

#include "tests/gtest/bridge/embedding.h"

#include "tests/gtest/fixture.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using Embedding = OnEveryIsa;

constexpr size_t kRows = 9, kWidth = 21;
constexpr int64_t kIndices[] = {4, 2, 8, 0, 2, 7, 1};
// The second bag is empty, and the last offset leaves out the last index.
constexpr int64_t kOffsets[] = {0, 3, 3, 6};
constexpr float kWeights[] = {1, 0.5, 2, 0.25, 1, 4, 1};

TEST_P(Embedding, AQuantisedRowIsItsValuesAndThenItsScaleAndBias) {
  const std::tuple<const char*, std::vector<uint8_t>, Type, Estimates> cases[] = {
      {"u8", {0, 2, 255}, Type::f32, {1, 2, 128.5}},
      {"s8", {0, 2, 255}, Type::f16, {1, 2, 0.5}},
      {"u4", {0x20, 0x0f}, Type::f16, {1, 2, 8.5}},
      {"s4", {0x20, 0x0f}, Type::f32, {1, 2, 0.5}},
  };
  const size_t shape[] = {1, 3};
  const int64_t indices[] = {0};
  for (auto [type, row, scale_type, expected] : cases) {
    const Array factors(scale_type, {2}, {0.5, 1});
    row.insert(row.end(), factors.data(), factors.data(2));
    const bridge::Operand table{type, SliceOf(shape), SliceOf(std::as_const(row))};
    Array output(Type::f32, {1, 3});
    bridge::lookup(context(), {table, common::dtype_info(scale_type), SliceOf(indices), {}, -1}, output);
    EXPECT_TRUE(Matches(output, expected)) << type;
  }
}

// The three bags of a table with these `values`.
Estimates Bags(const Doubles& values, const bridge::Embedding& call, const bridge::Bags& bags) {
  Estimates results;
  for (size_t bag = 0; bag < 3; ++bag) {
    const int64_t end = bag + 1 < bags.offsets.size() ? kOffsets[bag + 1] : std::size(kIndices);
    for (size_t col = 0; col < kWidth; ++col) {
      std::vector<std::pair<double, double>> entries;
      for (int64_t i = kOffsets[bag]; i < end; ++i) {
        if (kIndices[i] != call.padding_index)
          entries.emplace_back(values[kIndices[i] * kWidth + col], call.weights.empty() ? 1 : kWeights[i]);
      }
      results.push_back(Reduce(std::string(bags.reduction), entries));
    }
  }
  return results;
}

TEST_P(Embedding, EveryTableIsReducedInEveryMode) {
  for (const Type type : {Type::f32, Type::bf16, Type::f16, Type::s8, Type::u8, Type::s4, Type::u4}) {
    for (int choice = 0; choice < 8; ++choice) {
      const bool is_weighted = choice & 1, is_padded = choice & 2;
      const Type scale_type = choice & 4 ? Type::f16 : Type::f32;
      const EmbeddingTable table(type, scale_type, kRows, kWidth);
      const std::string name = common::dtype_info(type),
                        scale_name = type <= Type::bf16 ? "" : common::dtype_info(scale_type);
      const size_t shape[] = {kRows, kWidth};
      bridge::Embedding call{{name, SliceOf(shape), SliceOf(table.bytes)},
                             scale_name,
                             SliceOf(kIndices),
                             {},
                             is_padded ? 2 : -1};
      if (is_weighted) call.weights = SliceOf(kWeights);

      for (const char* reduction : {"sum", "mean", "max"}) {
        for (const bool has_last : {false, true}) {
          const bridge::Bags bags{reduction, {kOffsets, 3u + has_last}, has_last};
          Array output(is_padded ? Type::bf16 : Type::f32, {3, kWidth});
          bridge::bags(context(), call, bags, output);
          EXPECT_TRUE(Matches(output, Bags(table.values, call, bags)))
              << reduction << " of " << name << ", choice " << choice << ", last offset " << has_last;
        }
      }
    }
  }
}

TEST_P(Embedding, AnErrorCrossesTheBridge) {
  const Array table(Type::f32, {8, kWidth}, {1});
  Array output(Type::f32, {7, kWidth});
  EXPECT_TRUE(Refuses("invalid indices[2]:", output,
                      [&] { bridge::lookup(context(), {table, "", SliceOf(kIndices), {}, -1}, output); }));
}

INSTANTIATE_TEST_SUITE_P(, Embedding, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
