// group_matmul_direct: parallel, chained, and as a mixture of experts.

#include <deque>

#include "tests/gtest/api/direct_matmul.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using namespace lowoha::matmul;
using Gate = grp_matmul_gated_act_t;

struct Group {
  DirectMatmul& Add(int rows, int depth, int cols, Type type = Type::f32) {
    DirectMatmul& call = calls.emplace_back(rows, depth, cols, type, type, type, 10 * calls.size());
    call.TransposeB();
    m.push_back(rows), k.push_back(depth), n.push_back(cols);
    lda.push_back(depth), ldb.push_back(depth), ldc.push_back(cols);
    src.push_back(call.a.data()), weights.push_back(call.b.data()), dst.push_back(call.c.data());
    params.emplace_back().dtypes = {type, type, type};
    return call;
  }

  template <typename... Stages>
  status_t Run(Stages... stages) const {
    const auto each = [&](auto value) { return std::vector<decltype(value)>(calls.size(), value); };
    return group_matmul_direct(each('r'), each(false), each(true), m, n, k, each(1.0f), src, lda, weights,
                               ldb, each(static_cast<const void*>(nullptr)), each(0.0f), dst, ldc, each(true),
                               params, stages...);
  }

  std::deque<DirectMatmul> calls;
  std::vector<int> m, k, n, lda, ldb, ldc;
  std::vector<const void*> src, weights;
  std::vector<void*> dst;
  std::vector<matmul_params> params;
};

Doubles Gated(Gate gate, const Doubles& values, int cols) {
  const char* const names[] = {"", "silu", "gelu", "swiglu_oai"};
  return Values(Activate(names[static_cast<int>(gate)], values, cols));
}

TEST(GroupMatmul, RunsIndependentProductsAndSkipsEmptyOnes) {
  Group group;
  group.Add(3, 40, 17), group.Add(0, 8, 8), group.Add(90, 64, 130, Type::bf16);
  group.weights[1] = nullptr;
  ASSERT_TRUE(Succeeds(group.Run()));
  for (const DirectMatmul& call : group.calls) EXPECT_TRUE(Near(call.c, call.PlainProduct()));
}

TEST(GroupMatmul, UsesTheDynamicScalesThatItHandsBack) {
  Group group;
  std::deque<Buffer> scales;
  for (const int rows : {3, 5}) {
    DirectMatmul& call = group.Add(rows, 64, 20);
    call.b = Buffer::Random(rows, Type::s8, 64 * 20);
    group.weights.back() = call.b.data();
    matmul_params& params = group.params.back();
    params.dtypes.wei = Type::s8, params.dynamic_quant = true;
    params.quant_params.src_scale = {scales.emplace_back(Type::bf16, rows).data(), Type::bf16, {rows, 1}};
  }
  ASSERT_TRUE(Succeeds(group.Run()));
  for (size_t expert = 0; expert < 2; ++expert) {
    const DirectMatmul& call = group.calls[expert];
    const Element quantized = [&](int i, int j) {
      const auto scale = static_cast<float>(scales[expert][i]);
      return std::nearbyint(static_cast<float>(call.A()(i, j)) / scale) * double{scale};
    };
    EXPECT_TRUE(Near(call.c, Product(call.m, 64, 20, quantized, call.B())));
  }
}

TEST(GroupMatmul, HandsBackTheScalesThatEachStepOfAChainUsed) {
  constexpr int kRows = 3, kWidth = 32;
  Group group;
  std::deque<Buffer> scales;
  for (int step = 0; step < 3; ++step) {
    DirectMatmul& call = group.Add(kRows, kWidth, kWidth);
    group.weights.back() = (call.b = Buffer::Random(step, Type::s8, kWidth * kWidth)).data();
    matmul_params& params = group.params.back();
    params.dtypes.wei = Type::s8, params.dynamic_quant = true;
    params.quant_params.src_scale = {scales.emplace_back(Type::bf16, kRows).data(), Type::bf16, {kRows, 1}};
  }
  group.src.resize(1);
  ASSERT_TRUE(Succeeds(group.Run()));
  const Element quantized = [&](int i, int j) {
    const auto scale = static_cast<float>(scales[1][i]);
    return std::nearbyint(static_cast<float>(group.calls[0].c[i * kWidth + j]) / scale) * double{scale};
  };
  // The sums of integers are exact, so only the product with the scale rounds.
  const Buffer expected(Type::f32, Product(kRows, kWidth, kWidth, quantized, group.calls[1].B()));
  EXPECT_EQ(group.calls[1].c.values(), expected.values());

  // The last step overwrites the source of the second.
  const Doubles used = scales[1].values();
  group.dst[2] = group.dst[0];
  ASSERT_TRUE(Succeeds(group.Run()));
  EXPECT_EQ(scales[1].values(), used);
}

TEST(GroupMatmul, TakesAGroupSizeForBothProjections) {
  for (const int k : ShortGroups::kDepths) {
    // The up projection is the identity, so the down projection sees the source.
    ShortGroups down(k);
    Group group;
    DirectMatmul& up = group.Add(down.m, k, k);
    std::vector<uint8_t> identity(k * k / 2), transposed(k * down.n / 2);
    for (int i = 0; i < k; ++i) {
      identity[(i * k + i) / 2] = static_cast<uint8_t>(1 << (4 * (i % 2)));
      for (int j = 0; j < down.n; ++j)
        transposed[(j * k + i) / 2] |=
            static_cast<uint8_t>((static_cast<int>(down.B()(i, j)) & 15) << (4 * (i % 2)));
    }
    const Buffer ones(Type::f32, Doubles(down.groups * k, 1));
    group.src[0] = down.a.data(), group.weights[0] = identity.data();
    matmul_params& params = group.params[0];
    params.dtypes.wei = Type::s4, params.dynamic_quant = true, params.group_size = ShortGroups::kSize;
    params.quant_params.src_scale = {nullptr, Type::f32, {down.m, down.groups}};
    params.quant_params.wei_scale = {ones.data(), Type::f32, {down.groups, k}};
    grp_matmul_fused_moe_params moe;
    moe.down_weight = {transposed.data()}, moe.N_down = {down.n}, moe.ldb_down = {k};
    moe.dst_down = {down.c.data()}, moe.ldc_down = {down.n};
    moe.down_scale = {{down.scales.data(), Type::f32, {down.groups, down.n}}};
    ASSERT_TRUE(Succeeds(group.Run(nullptr, nullptr, &moe)));
    EXPECT_EQ(up.c.values(), down.a.values());
    EXPECT_TRUE(Near(down.c, down.Expected(), 0));
  }
}

TEST(GroupMatmul, ReadsGgmlBlocksForOneExpertAsForSeveral) {
  for (const int experts : {1, 3}) {
    Group group;
    std::deque<Blocks> blocks;
    Buffer scales(Type::bf16, 3 * 2);
    for (int i = 0; i < experts; ++i) {
      DirectMatmul& call = group.Add(2 + i, 64, 20);
      group.src[i] = (call.a = Quantizable(i, Type::f32, call.m * 64)).data();
      group.weights[i] = blocks.emplace_back(i, 64, 20).bytes.data();
      group.params[i].dtypes = {Type::f32, Type::s8, Type::f32, Type::none, Type::s8};
      group.params[i].dynamic_quant = true;
      group.params[i].quant_params.src_scale = {i == 1 ? scales.data() : nullptr, Type::bf16, {call.m, 2}};
      group.params[i].packing.pack_format_b = 1;
    }
    ASSERT_TRUE(Succeeds(group.Run()));
    for (int i = 0; i < experts; ++i)
      EXPECT_TRUE(Near(group.calls[i].c, Product(2 + i, 64, 20, group.calls[i].A(), blocks[i].Weights())));
  }
}

TEST(GroupMatmul, ChainsProductsThatShareOneSource) {
  Group group;
  const DirectMatmul &first = group.Add(6, 10, 24), &second = group.Add(6, 24, 9);
  group.src.resize(1);
  ASSERT_TRUE(Succeeds(group.Run()));
  EXPECT_TRUE(Near(second.c, Product(6, 24, 9, Stored(first.PlainProduct(), 24), second.B())));

  const grp_matmul_gated_act_params gate{Gate::silu_and_mul};
  EXPECT_TRUE(Fails(group.Run(nullptr, &gate), "src"));
  group.k[1] = 23;
  EXPECT_TRUE(Fails(group.Run(), "chain"));
}

TEST(GroupMatmul, GatesIntoTheFirstHalfOfEachRow) {
  for (const Gate gate : {Gate::silu_and_mul, Gate::gelu_and_mul, Gate::swiglu_oai_mul}) {
    Group group;
    const DirectMatmul& call = group.Add(5, 200, 70);
    const grp_matmul_gated_act_params activation{gate};
    ASSERT_TRUE(Succeeds(group.Run(nullptr, &activation)));
    EXPECT_TRUE(Near(Buffer(Type::f32, Tabulate(5, 35, Stored(call.c, 70))),
                     Gated(gate, call.PlainProduct(), 70), 2e-5));
  }
}

// As zentorch calls it: a surplus expert, and results that replace the sources unless buffers are given.
TEST(GroupMatmul, FusesAMixtureOfExperts) {
  constexpr int kWidth = 24, kHidden = 40, kTokens = 3;
  for (int choice = 0; choice < 16; ++choice) {
    SCOPED_TRACE(choice);
    const grp_matmul_gated_act_params activation{static_cast<Gate>(choice % 4)};
    const bool has_dst = choice & 4, has_dst_down = choice & 8;
    const int inner = activation.act == Gate::none ? kHidden : kHidden / 2;
    Group group;
    grp_matmul_fused_moe_params moe;
    moe.bias_dt_down = Type::f32;
    std::deque<DirectMatmul> downs;
    std::vector<Doubles> expected;
    for (int i = 0; i < 3; ++i) {
      const DirectMatmul& up = group.Add(kTokens, kWidth, kHidden);
      DirectMatmul& down =
          downs.emplace_back(kTokens, inner, kWidth, Type::f32, Type::f32, Type::f32, 100 + i);
      down.TransposeB();
      down.bias = Buffer::Random(i, Type::f32, kWidth);
      moe.down_weight.push_back(down.b.data()), moe.bias_down.push_back(down.bias.data());
      moe.N_down.push_back(kWidth), moe.ldb_down.push_back(inner);
      if (has_dst_down) moe.dst_down.push_back(down.c.data()), moe.ldc_down.push_back(kWidth);
      expected.push_back(Product(kTokens, inner, kWidth,
                                 Stored(Gated(activation.act, up.PlainProduct(), kHidden), inner), down.B()));
      for (int j = 0; j < kTokens * kWidth; ++j) expected[i][j] += down.bias[j % kWidth];
    }
    group.params[0].active_matmul = 2, group.params[0].total_matmul = 3;
    group.m.resize(2), group.src.resize(2);
    if (!has_dst) group.dst.assign(2, nullptr);

    const auto result = [&](int i) -> const Buffer& { return has_dst_down ? downs[i].c : group.calls[i].a; };
    std::vector<const void*> rows;
    for (int i = 0; i < 2 * kTokens; ++i) rows.push_back(result(i % 2).data(i / 2 * kWidth));
    const float weights[] = {0.5, 0.25, 1, -1, 0, 2};
    const bool skips_weights = choice == 5;
    Buffer output(Type::f32, kTokens * (kWidth + 1));
    const group_matmul_moe_postop_params sum{kTokens,       2,          output.data(), kWidth + 1, weights,
                                             skips_weights, rows.data()};

    ASSERT_TRUE(Succeeds(group.Run(&sum, &activation, &moe)));
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(Near(result(i), expected[i], 2e-5));
    EXPECT_TRUE(Near(output,
                     Tabulate(kTokens, kWidth + 1,
                              [&](int token, int col) {
                                const auto term = [&](int i) {
                                  return (skips_weights ? 1 : weights[2 * token + i]) *
                                         expected[i][token * kWidth + col];
                                };
                                return col < kWidth ? term(0) + term(1) : NAN;
                              }),
                     5e-5));
    EXPECT_TRUE(Near(downs[2].c, Doubles(kTokens * kWidth, NAN)));
    clear_fused_moe_scratch();
  }
}

TEST(GroupMatmul, ScalesQuantisedDownProjections) {
  Group group;
  const DirectMatmul& up = group.Add(4, 32, 64);
  const Buffer first = Buffer::Random(5, Type::u4, 32 * 64), second = Buffer::Random(6, Type::u4, 64 * 32);
  const Buffer scale(Type::f32, Doubles(64, 0.125)), zero(Type::s8, Doubles(64, 7));
  group.weights[0] = first.data();
  group.params[0].dtypes.wei = Type::u4;
  group.params[0].quant_params.wei_scale = {scale.data(), Type::f32, {1, 64}};
  group.params[0].quant_params.wei_zp = {zero.data(), Type::s8, {1, 64}};
  group.dst.clear();
  const grp_matmul_fused_moe_params moe{{second.data()},
                                        {32},
                                        {64},
                                        {},
                                        Type::none,
                                        {{scale.data(), Type::f32, {2, 32}}},
                                        {{zero.data(), Type::s8, {2, 32}}},
                                        {},
                                        {}};
  const Doubles hidden =
      Product(4, 32, 64, up.A(), [&](int i, int j) { return (first[j * 32 + i] - 7) / 8; });
  ASSERT_TRUE(Succeeds(group.Run(nullptr, nullptr, &moe)));
  EXPECT_TRUE(Near(up.a, Product(4, 64, 32, Stored(hidden, 64),
                                 [&](int i, int j) { return (second[j * 64 + i] - 7) / 8; })));
}

TEST(GroupMatmul, HandsBackNarrowScalesOfASourceThatItReplaces) {
  Group group;
  DirectMatmul& up = group.Add(4, 32, 32);
  group.src[0] = (up.a = Quantizable(1, Type::f32, 4 * 32)).data();
  const Doubles source = up.a.values();
  const Buffer identity(Type::s8, Tabulate(32, 32, [](int i, int j) { return i == j; }));
  Buffer scales(Type::bf16, 4);
  group.weights[0] = identity.data();
  group.params[0].dtypes.wei = Type::s8, group.params[0].dynamic_quant = true;
  group.params[0].quant_params.src_scale = {scales.data(), Type::bf16, {4, 1}};
  group.dst.clear();
  grp_matmul_fused_moe_params moe;
  moe.down_weight = {identity.data()}, moe.N_down = moe.ldb_down = {32};
  ASSERT_TRUE(Succeeds(group.Run(nullptr, nullptr, &moe)));
  EXPECT_TRUE(Near(up.a, source));
  EXPECT_TRUE(Near(scales, Doubles(4, 1.0 / 64), 0));
}

TEST(GroupMatmul, HandsBackDynamicScalesOnlyIfItSucceeds) {
  Group group;
  DirectMatmul& call = group.Add(1, 32, 4);
  Buffer scale(Type::f32, 1);
  group.src[0] = (call.a = Quantizable(1, Type::f32, 32)).data();
  group.params[0].dtypes.wei = Type::s8, group.params[0].dynamic_quant = true;
  group.params[0].quant_params.src_scale = {scale.data(), Type::f32, {1, 1}};
  const grp_matmul_gated_act_params gate{Gate::silu_and_mul};
  group.n[0] = 3;
  EXPECT_TRUE(Fails(group.Run(nullptr, &gate), "even"));
  EXPECT_TRUE(Near(scale, {NAN}));
  group.n[0] = 4;
  EXPECT_TRUE(Succeeds(group.Run(nullptr, &gate)));
  EXPECT_EQ(scale[0], 1.0 / 64);
}

TEST(GroupMatmul, RefusesBadArgumentsBeforeComputingAnything) {
  const auto fails = [](const char* cause, const std::function<status_t(Group&)>& run) {
    Group group;
    group.Add(2, 4, 6), group.Add(2, 4, 6);
    EXPECT_TRUE(Fails(run(group), cause)) << cause;
    EXPECT_TRUE(Near(group.calls[0].c, Doubles(12, NAN))) << cause;
  };
  fails("ldb", [](Group& group) { return group.ldb.pop_back(), group.Run(); });
  fails("params", [](Group& group) { return group.params.clear(), group.Run(); });
  fails("at least 3", [](Group& group) { return group.params[0].active_matmul = 3, group.Run(); });
  fails("-2", [](Group& group) { return group.m[1] = -2, group.Run(); });
  fails("NULL", [](Group& group) { return group.weights[1] = nullptr, group.Run(); });
  fails("activation", [](Group& group) {
    const grp_matmul_gated_act_params gate{kUnknown<Gate>};
    return group.Run(nullptr, &gate);
  });
  fails("rows", [](Group& group) {
    float output[6];
    const group_matmul_moe_postop_params sum{1, 2, output, 6, nullptr, true, nullptr};
    return group.Run(&sum);
  });
  fails("down_weight", [](Group& group) {
    const grp_matmul_fused_moe_params moe;
    return group.Run(nullptr, nullptr, &moe);
  });
  fails("NULL", [](Group& group) {
    const grp_matmul_fused_moe_params moe{
        {group.weights[0], nullptr}, {4, 4}, {6, 6}, {}, Type::none, {}, {}, {}, {}};
    return group.Run(nullptr, nullptr, &moe);
  });
}

}  // namespace
}  // namespace zendnnl::test
