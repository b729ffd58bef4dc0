// Several products in one call, and mixtures of experts.

#include "tests/gtest/bridge/group.h"

#include "tests/gtest/fixture.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using Group = OnEveryIsa;

TEST_P(Group, ProductsRunSideBySideOrInAChain) {
  const Array a = Array::Random(1, Type::f32, {37, 50}), b = Array::Random(2, Type::bf16, {50, 65});
  const Array row = Array::Random(3, Type::f32, {1, 65}), next = Array::Random(4, Type::f32, {65, 17});
  const Estimates product = Multiply(37, 50, 65, Exactly(a.values()), Stored(b, 65));

  Array large(Type::f32, {37, 65}), small(Type::f16, {1, 17});
  const bridge::Product independent[] = {{a, b}, {row, next}};
  bridge::Output outputs[] = {large, small};
  bridge::parallel(context(), SliceOf(independent), SliceOf(outputs));
  EXPECT_TRUE(Matches(large, product));
  EXPECT_TRUE(Matches(small, Multiply(1, 65, 17, Exactly(row.values()), Stored(next, 17))));

  Array first(Type::f32, {37, 65}), second(Type::f32, {37, 17});
  const bridge::Product chained[] = {{a, b}, {{}, next}};
  bridge::Output links[] = {first, second};
  bridge::chain(context(), SliceOf(chained), SliceOf(links));
  EXPECT_TRUE(Matches(first, product));
  EXPECT_TRUE(Matches(second, Multiply(37, 65, 17, Exactly(first.values()), Stored(next, 17))));
}

TEST_P(Group, GatedActivationsHaveTheirKnownValues) {
  const Array one(Type::f32, {1}, {1}), values(Type::f32, {4}, {1, -3, 10, -10});
  const std::tuple<const char*, double, double> cases[] = {
      {"silu", 7.310586, 1.422776}, {"gelu", 8.413447, 0.040497}, {"swiglu_oai", -1.691592, -41.99972}};
  for (const auto& [activation, first, second] : cases) {
    Array output(Type::f32, {2});
    const bridge::Expert experts[] = {{{one, values}, activation, {}}};
    bridge::Output outputs[] = {output};
    bridge::experts(context(), SliceOf(experts), SliceOf(outputs));
    // The table has seven digits.
    EXPECT_TRUE(Matches(output, {{first, 1e-5}, {second, 1e-5}})) << activation;
  }
}

TEST_P(Group, AMixtureWeighsTheRowsOfItsExperts) {
  constexpr size_t kTokens = 3, kWidth = 24, kUp = 70;
  const bridge::Route routes[] = {{0, 2, 0.5}, {1, 0, 0.25}, {1, 2, 1}, {0, 0, -1}, {0, 1, 0}, {1, 1, 2}};
  for (const std::string activation : {"", "silu", "gelu", "swiglu_oai"}) {
    const size_t hidden = activation.empty() ? kUp : kUp / 2;
    std::vector<Array> sources, ups, downs;
    std::vector<Estimates> results;
    for (unsigned i = 0; i < 2; ++i) {
      sources.push_back(Array::Random(1 + i, Type::f32, {kTokens, kWidth}));
      ups.push_back(Array::Random(3 + i, Type::f32, {kWidth, kUp}));
      downs.push_back(Array::Random(5 + i, Type::f32, {hidden, kWidth}));
      // These sums are exact in f32.
      const Doubles up = Product(kTokens, kWidth, kUp, Stored(sources[i], kWidth), Stored(ups[i], kUp));
      results.push_back(
          Multiply(kTokens, hidden, kWidth, Activate(activation, up, kUp), Stored(downs[i], kWidth)));
    }
    Estimates expected(kTokens * kWidth);
    for (size_t i = 0; i < std::size(routes); ++i) {
      const auto [expert, row, weight] = routes[i];
      for (size_t col = 0; col < kWidth; ++col) {
        Estimate& sum = expected[i / 2 * kWidth + col];
        sum = sum + results[expert][row * kWidth + col] * weight;
      }
    }

    const bridge::Expert experts[] = {{{sources[0], ups[0]}, activation, downs[0]},
                                      {{sources[1], ups[1]}, activation, downs[1]}};
    Array output(Type::f32, {kTokens, kWidth});
    bridge::mixture(context(), SliceOf(experts), SliceOf(routes), output);
    EXPECT_TRUE(Matches(output, expected)) << activation;
  }
}

TEST_P(Group, AnErrorCrossesTheBridge) {
  const Array one(Type::f32, {1}, {1});
  const bridge::Expert experts[] = {{{one, one}, "", {}}};
  const bridge::Route routes[] = {{1, 0, 1}};
  Array output(Type::f32, {1});
  EXPECT_TRUE(Refuses("invalid routes[0]:", output,
                      [&] { bridge::mixture(context(), SliceOf(experts), SliceOf(routes), output); }));
}

INSTANTIATE_TEST_SUITE_P(, Group, testing::ValuesIn(Setups()), SetupName);

}  // namespace
}  // namespace zendnnl::test
