// matmul_direct on integers, in the ways that zentorch and llama.cpp call it.

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

constexpr int kM = 7, kK = 64, kN = 35;

// Powers of two, so that only sums round.
Buffer Scales(Type type, int count) {
  return Buffer(type, Tabulate(1, count, [](int, int i) { return std::ldexp(1, -4 - i * 7 % 3); }));
}

TEST(QuantizedMatmul, IsExactWhere16BitSumsWouldSaturate) {
  DirectMatmul call(1, 4, 1, Type::u8, Type::s8, Type::s32);
  call.a = Buffer(Type::u8, {250, 240, 230, 220});
  call.b = Buffer(Type::s8, {120, 110, -125, -100});
  ASSERT_TRUE(Succeeds(call.Run()));
  EXPECT_EQ(call.c[0], 5650);
}

TEST(QuantizedMatmul, UsesAllSixTablesAndMultipliesByTheOutputsScale) {
  for (const Type dst : {Type::u8, Type::s8, Type::s32}) {
    DirectMatmul call(kM, kK, kN, Type::u8, Type::s8, dst);
    const float src_scale = 0x1p-6f, dst_scale = 0.5;
    const int32_t src_zp = 120;
    const int8_t wei_zp = -3, dst_zp = 9;
    const Buffer wei_scale = Scales(Type::bf16, kN);
    call.bias = Buffer::Random(3, Type::f32, kN);
    call.params.postop_.emplace_back().po_type = post_op_type_t::relu;
    call.params.quant_params = {{&src_scale, Type::f32, {1}},    {wei_scale.data(), Type::bf16, {1, kN}},
                                {&dst_scale, Type::f32, {1, 1}}, {&src_zp, Type::s32, {1}},
                                {&wei_zp, Type::s8, {}},         {&dst_zp, Type::s8, {1}}};
    Doubles expected = Product(
        kM, kK, kN, [&](int i, int j) { return (call.A()(i, j) - src_zp) * src_scale; },
        [&](int i, int j) { return (call.B()(i, j) - wei_zp) * wei_scale[j]; });
    for (int i = 0; i < kM * kN; ++i) {
      const double code = std::nearbyint(std::max(expected[i] + call.bias[i % kN], 0.0) * dst_scale) + dst_zp;
      expected[i] = std::min(code, dst == Type::s8 ? 127 : dst == Type::u8 ? 255 : 1e9);
    }
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, expected));
  }
}

TEST(QuantizedMatmul, TakesScalesForTokensAndGroups) {
  for (const int groups : {1, 2}) {
    DirectMatmul call(kM, kK, kN, Type::s8, Type::s8);
    call.TransposeB();
    const Buffer src_scale = Scales(Type::f32, kM * groups), wei_scale = Scales(Type::f32, groups * kN);
    call.params.quant_params.src_scale = {src_scale.data(), Type::f32, {kM, groups}};
    call.params.quant_params.wei_scale = {wei_scale.data(), Type::f32, {groups, kN}};
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(
        call.c, Product(
                    kM, kK, kN,
                    [&](int i, int j) { return call.A()(i, j) * src_scale[i * groups + j * groups / kK]; },
                    [&](int i, int j) { return call.B()(i, j) * wei_scale[i * groups / kK * kN + j]; })));
  }
}

TEST(QuantizedMatmul, TakesAGroupSizeThatDoesNotDivideK) {
  for (const int k : ShortGroups::kDepths) {
    ShortGroups call(k);
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, call.Expected(), 0));

    Buffer found(Type::bf16, call.m * call.groups);
    call.c = Buffer(Type::f32, call.m * call.n);
    call.params.dynamic_quant = true;
    call.params.quant_params.src_scale = {found.data(), Type::bf16, {call.m, call.groups}};
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, call.Expected(), 0));
    EXPECT_TRUE(Near(found, Doubles(found.size(), 1), 0));

    call.params.group_size = 64;
    EXPECT_TRUE(Fails(call.Run(), "groups of 64"));
    call.params.group_size = -1;
    EXPECT_TRUE(Fails(call.Run(), "group_size"));
  }
}

TEST(QuantizedMatmul, TakesScalesWhoseDimsSplitTheRows) {
  for (const int groups : {1, 2}) {
    DirectMatmul call(6, kK, kN, Type::s8, Type::s8);
    const Buffer src_scale = Scales(Type::f32, 6 * groups), wei_scale = Scales(Type::f32, groups * kN);
    call.params.quant_params.src_scale = {src_scale.data(), Type::f32, {2, 3, groups}};
    call.params.quant_params.wei_scale = {wei_scale.data(), Type::none, {1, 1, groups, kN}};
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(
        call.c,
        Product(
            6, kK, kN, [&](int i, int j) { return call.A()(i, j) * src_scale[i * groups + j * groups / kK]; },
            [&](int i, int j) { return call.B()(i, j) * wei_scale[i * groups / kK * kN + j]; })));
  }

  DirectMatmul call(6, kK, kN, Type::f32, Type::s8);
  call.a = Quantizable(1, Type::f32, 6 * kK);
  Buffer found(Type::f32, 6);
  call.params.dynamic_quant = true;
  call.params.quant_params.src_scale = {found.data(), Type::f32, {2, 3, 1}};
  ASSERT_TRUE(Succeeds(call.Run()));
  EXPECT_TRUE(Near(call.c, call.PlainProduct()));
  EXPECT_TRUE(Near(found, Doubles(6, 1.0 / 64), 0));
}

TEST(QuantizedMatmul, QuantisesFloatsWithAGivenScale) {
  DirectMatmul call(kM, kK, kN, Type::bf16, Type::s8);
  const float scale = 0.125;
  const int32_t zero_point = 4;
  call.params.quant_params.src_scale = call.params.quant_params.wei_scale = {&scale, Type::f32, {1}};
  call.params.quant_params.src_zp = {&zero_point, Type::s32, {1}};
  call.params.dtypes.compute = Type::u8;
  const Element rounded = [&](int i, int j) {
    return std::max(std::nearbyint(call.A()(i, j) / scale), -4.0) * scale * scale;
  };
  ASSERT_TRUE(Succeeds(call.Run()));
  EXPECT_TRUE(Near(call.c, Product(kM, kK, kN, rounded, call.B())));
}

TEST(QuantizedMatmul, QuantisesToSignedBytesUnlessTheZeroPointIsUnsigned) {
  for (const auto& [type, zero, sum] :
       {std::tuple{Type::s32, 0.0, -4}, {Type::s8, -3, -4}, {Type::u8, 2, -1}}) {
    DirectMatmul call(1, 2, 1, Type::f32, Type::s8);
    call.a = Buffer(Type::f32, {-5, 1}), call.b = Buffer(Type::s8, {1, 1});
    const float one = 1;
    const Buffer zero_point(type, Doubles{zero});
    call.params.quant_params.src_scale = call.params.quant_params.wei_scale = {&one, Type::f32, {1}};
    call.params.quant_params.src_zp = {zero_point.data(), type, {1}};
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_EQ(call.c[0], sum);
  }
}

TEST(QuantizedMatmul, QuantisesDynamicallyAndHandsBackTheScales) {
  for (const Type wei : {Type::s8, Type::s4}) {
    DirectMatmul call(kM, kK, 36, Type::bf16, wei, Type::bf16);
    call.a = Quantizable(1, Type::bf16, kM * kK);
    const Buffer wei_scale = Scales(Type::f32, 2 * 36);
    Buffer src_scale(Type::f32, kM);
    call.params.dynamic_quant = true;
    call.params.dtypes.compute = Type::s8;
    call.params.quant_params.src_scale = {src_scale.data(), Type::f32, {kM, 1}};
    call.params.quant_params.wei_scale = {wei_scale.data(), Type::f32, {2, 36}};
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, Product(kM, kK, 36, call.A(), [&](int i, int j) {
                       return call.B()(i, j) * wei_scale[i / 32 * 36 + j];
                     })));
    EXPECT_TRUE(Near(src_scale, Doubles(kM, 1.0 / 64), 0));
  }
}

TEST(QuantizedMatmul, UsesTheDynamicScalesThatItHandsBack) {
  for (const Type scale_type : {Type::f32, Type::bf16, Type::f16}) {
    for (const Type compute : {Type::s8, Type::u8}) {
      for (const int groups : {1, 2}) {
        DirectMatmul call(kM, kK, kN, Type::f32, Type::s8);
        Buffer scales(scale_type, kM * groups), codes(compute, kM * kK),
            zeros(Type::s32, Doubles(kM * groups));
        lowoha::reorder::reorder_params_t apart;
        apart.src_dtype = Type::f32, apart.dst_dtype = compute, apart.src_shape = {kM, kK},
        apart.dynamic_quant = true;
        apart.quant_params.scale = {scales.data(), scale_type, {kM, groups}};
        if (compute == Type::u8) apart.quant_params.zero_point = {zeros.data(), Type::s32, {kM, groups}};
        ASSERT_TRUE(Succeeds(reorder_direct(call.a.data(), codes.data(), apart)));
        const Element quantized = [&](int i, int j) {
          const int group = i * groups + j * groups / kK;
          return (codes[i * kK + j] - zeros[group]) * scales[group];
        };

        // The zero points have no buffer.
        Buffer found(scale_type, kM * groups);
        call.params.dynamic_quant = true, call.params.dtypes.compute = compute;
        call.params.quant_params.src_scale = {found.data(), scale_type, {kM, groups}};
        call.ldc = 1;
        EXPECT_TRUE(Fails(call.Run(), "invalid c"));
        EXPECT_TRUE(Near(found, Doubles(kM * groups, NAN)));
        call.ldc = kN;
        ASSERT_TRUE(Succeeds(call.Run()));
        EXPECT_EQ(found.values(), scales.values());
        // The sums reach 2^11, and a scale that is off by a rounding to f16 moves them by 2^-11 of that.
        EXPECT_TRUE(Near(call.c, Product(kM, kK, kN, quantized, call.B()), 1e-3));
      }
    }
  }
}

TEST(QuantizedMatmul, HandsBackNarrowScalesInEveryLayout) {
  for (const std::vector<int64_t>& dims : {std::vector<int64_t>{1, 1}, {kM, 1}, {2 * kM, 1}, {2, kM, 2}}) {
    for (const bool trans_a : {false, true}) {
      SCOPED_TRACE(testing::PrintToString(dims));
      DirectMatmul call(2 * kM, kK, kN, Type::f32, Type::s4);
      const Buffer rows = Quantizable(1, Type::f32, 2 * kM * kK), wei_scale = Scales(Type::f32, 2 * kN);
      const Element stored = [&](int line, int i) { return rows[(line / kK * kM + i) * kK + line % kK]; };
      call.a = trans_a ? Buffer(Type::f32, Tabulate(2 * kK, kM, stored)) : rows;
      call.m = kM, call.batch.Batch_A = 2, call.trans_a = trans_a, call.lda = trans_a ? kM : kK;
      Buffer found(Type::bf16, memory::compute_product(dims));
      call.params.dynamic_quant = true;
      call.params.quant_params.src_scale = {found.data(), Type::bf16, dims};
      call.params.quant_params.wei_scale = {wei_scale.data(), Type::f32, {2, kN}};
      ASSERT_TRUE(Succeeds(call.Run()));
      EXPECT_TRUE(Near(found, Doubles(found.size(), 1.0 / 64), 0));
      EXPECT_TRUE(Near(call.c, Product(2 * kM, kK, kN, Stored(rows, kK), [&](int i, int j) {
                         return call.B()(i, j) * wei_scale[i / 32 * kN + j];
                       })));
    }
  }
}

TEST(QuantizedMatmul, UsesTheNarrowScalesOfATensorAndOfGroups) {
  for (const std::vector<int64_t>& dims : {std::vector<int64_t>{1, 1}, {kM, 2}}) {
    DirectMatmul call(kM, kK, kN, Type::f32, Type::s8);
    Buffer found(Type::bf16, memory::compute_product(dims));
    call.params.dynamic_quant = true;
    call.params.quant_params.src_scale = {found.data(), Type::bf16, dims};
    ASSERT_TRUE(Succeeds(call.Run()));
    const Element quantized = [&](int i, int j) {
      const auto scale = static_cast<float>(found[dims[0] == 1 ? 0 : 2 * i + j / 32]);
      return std::nearbyint(static_cast<float>(call.A()(i, j)) / scale) * double{scale};
    };
    EXPECT_TRUE(Near(call.c, Product(kM, kK, kN, quantized, call.B()), 1e-3));
  }
}

TEST(QuantizedMatmul, HandsBackZeroPointsWithoutScales) {
  DirectMatmul call(1, 2, 1, Type::f32, Type::s8);
  call.a = Buffer(Type::f32, {-55, 200}), call.b = Buffer(Type::s8, {1, 1});
  int32_t zero_point = 0;
  call.params.dynamic_quant = true;
  call.params.quant_params.src_scale = {nullptr, Type::f32, {1, 1}};
  call.params.quant_params.src_zp = {&zero_point, Type::s32, {1, 1}};
  ASSERT_TRUE(Succeeds(call.Run()));
  EXPECT_EQ(zero_point, 55);
  EXPECT_EQ(call.c[0], 145);
}

TEST(QuantizedMatmul, UsesOneTableOfWantedScalesForAWholeBatch) {
  for (const Type compute : {Type::s8, Type::u8}) {
    const double most = compute == Type::s8 ? 127 : 255;
    DirectMatmul call(4, 2, 1, Type::f32, Type::s8);
    call.m = 2, call.batch.Batch_A = 2;
    call.a = Buffer(Type::f32, {0, most, 0, 2.5, 0, 1.25, 0, 2 * most}), call.b = Buffer(Type::s8, {1, 1});
    Buffer found(Type::f32, 2);
    call.params.dynamic_quant = true, call.params.dtypes.compute = compute;
    call.params.quant_params.src_scale = {found.data(), Type::f32, {2, 1}};
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_EQ(found.values(), (Doubles{1, 2}));
    EXPECT_EQ(call.c.values(), (Doubles{most, 2, 1, 2 * most}));
  }
}

TEST(QuantizedMatmul, SpoilsOnlyTheRowWhoseNarrowScaleIsNotFinite) {
  for (const Type compute : {Type::s8, Type::u8}) {
    for (const double special : {NAN, INFINITY}) {
      DirectMatmul call(2, kK, kN, Type::f32, Type::s8);
      call.a.Set(3, special);
      Buffer found(Type::bf16, 2);
      call.params.dynamic_quant = true, call.params.dtypes.compute = compute;
      call.params.quant_params.src_scale = {found.data(), Type::bf16, {2, 1}};
      ASSERT_TRUE(Succeeds(call.Run()));
      for (int i = 0; i < 2 * kN; ++i) EXPECT_EQ(std::isfinite(call.c[i]), i >= kN) << i;
    }
  }
}

TEST(QuantizedMatmul, DecodesEachKindOfFourBitWeights) {
  for (const Type zero_type : {Type::none, Type::s8, Type::bf16}) {
    for (const bool is_transposed : {false, true}) {
      DirectMatmul call(kM, kK, kN, Type::bf16, zero_type == Type::none ? Type::s4 : Type::u4);
      if (is_transposed) call.TransposeB();
      const Buffer scale = Scales(Type::bf16, 4 * kN),
                   zero(zero_type,
                        zero_type == Type::none ? Doubles() : Buffer::Random(3, Type::u4, 4 * kN).values());
      call.params.quant_params.wei_scale = {scale.data(), Type::bf16, {4, kN}};
      if (zero.size()) call.params.quant_params.wei_zp = {zero.data(), zero_type, {4, kN}};
      const Element weight = [&](int i, int j) {
        const int group = i / 16 * kN + j;
        if (zero_type == Type::bf16) return (call.B()(i, j) - 8) * scale[group] + zero[group];
        return (call.B()(i, j) - (zero.size() ? zero[group] : 0)) * scale[group];
      };
      ASSERT_TRUE(Succeeds(call.Run()));
      EXPECT_TRUE(Near(call.c, Product(kM, kK, kN, call.A(), weight)));
    }
  }
}

TEST(QuantizedMatmul, ReadsGgmlBlocksAsLlamaCppPassesThem) {
  // With one row, or one block, the shape of the scales says less.
  for (const auto& [m, k] : {std::pair{kM, 96}, {1, 96}, {kM, 32}, {1, 32}}) {
    DirectMatmul call(m, k, kN, Type::f32, Type::s8);
    const Blocks blocks(2, k, kN);
    call.a = Quantizable(1, Type::f32, m * k);
    call.weights = blocks.bytes.data();
    call.TransposeB();
    call.params.num_threads = 2;
    call.params.dynamic_quant = true;
    call.params.dtypes.compute = Type::s8;
    call.params.quant_params.src_scale = {nullptr, Type::bf16, {m, k / 32}};
    call.params.packing.pack_format_b = 1;
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, Product(m, k, kN, call.A(), blocks.Weights())));
  }
}

TEST(QuantizedMatmul, RefusesTablesThatDoNotFit) {
  DirectMatmul call(kM, kK, kN, Type::s8, Type::s8);
  const Buffer scales = Scales(Type::f32, 5 * kN);
  auto& scale = call.params.quant_params.wei_scale;
  scale = {scales.data(), Type::f32, {5, kN}};
  EXPECT_TRUE(Fails(call.Run(), "5x35"));
  scale = {scales.data(), Type::f32, {-1, kN}};
  EXPECT_TRUE(Fails(call.Run(), "-1"));
  scale = {scales.data(), kUnknown<Type>, {1, kN}};
  EXPECT_TRUE(Fails(call.Run(), "99"));
  scale = {};
  call.params.quant_params.wei_zp = {scales.data(), Type::none, {1, kN}};
  EXPECT_TRUE(Fails(call.Run(), "zero points"));
}

}  // namespace
}  // namespace zendnnl::test
