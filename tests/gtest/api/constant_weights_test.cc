// Weights that are called constant: each result still reflects the bytes that its call was given.

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

testing::AssertionResult IsRight(DirectMatmul& call) {
  const testing::AssertionResult ran = Succeeds(call.Run());
  return ran ? Near(call.c, call.PlainProduct()) : ran;
}

TEST(ConstantWeights, ShowAnEditOfOneValue) {
  for (const Type type : {Type::f32, Type::bf16, Type::f16, Type::s8}) {
    for (const int rows : {1, 30}) {
      DirectMatmul call(rows, 200, 300, Type::f32, type);
      for (int turn = 0; turn < 6; ++turn) {
        if (turn == 3) call.TransposeB();
        call.b.Set(12345 + 4099 * turn, 100 + turn);
        EXPECT_TRUE(IsRight(call));
      }
    }
  }
}

TEST(ConstantWeights, ShowAnEditOfOneScale) {
  for (const bool is_prepacked : {false, true}) {
    DirectMatmul call(1, 256, 256, Type::f32, Type::s8);
    const zendnnl_tensor plain = call.b.view({256, 256});
    std::vector<uint8_t> packed(2 * call.b.bytes());
    ASSERT_TRUE(Succeeds(zendnnl_prepack(nullptr, &plain, packed.data(), packed.size())));
    if (is_prepacked) call.weights = packed.data(), call.params.mem_format_b = 'r';

    Buffer scales(Type::f32, Doubles(8 * 256, 1));
    call.params.quant_params.wei_scale = {scales.data(), Type::f32, {8, 256}};
    for (int turn = 1; turn < 4; ++turn) {
      scales.Set(300, turn);
      ASSERT_TRUE(Succeeds(call.Run()));
      EXPECT_TRUE(Near(call.c, Product(1, 256, 256, call.A(), [&](int k, int n) {
                         return call.B()(k, n) * scales[k / 32 * 256 + n];
                       })));
    }
  }
}

TEST(PrepackedWeights, ServeEveryIsaWhicheverPackedThem) {
  std::vector<zendnnl_call> calls;
  for (const char* isa : {"portable", "avx2", "avx512_bf16"}) {
    auto settings = Blank<zendnnl_context_desc>();
    settings.max_isa = isa;
    zendnnl_context* context = nullptr;
    ASSERT_TRUE(Succeeds(zendnnl_context_create(&settings, &context)));
    calls.emplace_back(Blank<zendnnl_call>()).context = context;
  }
  // The last two have so few columns that some vectors find them narrow, and shorter ones do not.
  const std::tuple<Type, Type, int, int> cases[] = {
      {Type::f32, Type::f32, 37, 150}, {Type::bf16, Type::bf16, 37, 150}, {Type::f32, Type::f16, 37, 150},
      {Type::u8, Type::s8, 37, 150},   {Type::f32, Type::s4, 37, 150},    {Type::u8, Type::u4, 37, 150},
      {Type::f32, Type::f32, 130, 8},  {Type::bf16, Type::bf16, 300, 12}};
  for (const auto& [src, wei, k, n] : cases) {
    const DirectMatmul data(3, k, n, src, wei);
    const zendnnl_tensor plain = data.b.view({k, n});
    for (const zendnnl_call& packer : calls) {
      size_t bytes = 0;
      ASSERT_TRUE(Succeeds(zendnnl_prepack_size(&packer, &plain, &bytes)));
      std::vector<uint8_t> packed(bytes);
      ASSERT_TRUE(Succeeds(zendnnl_prepack(&packer, &plain, packed.data(), bytes)));
      for (const zendnnl_call& user : calls) {
        const Buffer c(Type::f32, 3 * n), unpacked(wei, k * n);
        auto desc = Blank<zendnnl_matmul_desc>();
        desc.a = data.a.view({3, k}), desc.b = plain, desc.c = c.view({3, n});
        desc.b.data = packed.data(), desc.b_storage = ZENDNNL_STORAGE_PREPACKED;
        ASSERT_TRUE(Succeeds(zendnnl_matmul(&user, &desc)));
        EXPECT_TRUE(Near(c, data.PlainProduct()));

        const zendnnl_tensor target = unpacked.view({k, n});
        ASSERT_TRUE(Succeeds(zendnnl_unpack(&user, packed.data(), bytes, &target)));
        EXPECT_EQ(unpacked.values(), data.b.values());
      }
    }
  }
  for (const zendnnl_call& call : calls) zendnnl_context_destroy(const_cast<zendnnl_context*>(call.context));
}

TEST(ConstantWeights, ShowAnEditOfAFilter) {
  const DirectMatmul data(5, 200, 300);
  Buffer filter = data.b;
  auto desc = Blank<zendnnl_conv_desc>();
  desc.input = data.a.view({1, 1, 5, 200}), desc.output = data.c.view({1, 1, 5, 300});
  desc.filter = filter.view({1, 1, 200, 300}), desc.filter_storage = ZENDNNL_STORAGE_CONSTANT;
  for (int turn = 0; turn < 3; ++turn) {
    filter.Set(12345, 100 + turn);
    ASSERT_TRUE(Succeeds(zendnnl_conv(nullptr, &desc)));
    EXPECT_TRUE(Near(data.c, Product(5, 200, 300, data.A(), Stored(filter, 300))));
  }
}

TEST(ConstantWeights, GiveARowTheSameBitsInAnyBatch) {
  for (const Type type : {Type::f32, Type::bf16, Type::f16}) {
    DirectMatmul all(40, 300, 70, type, type), few(40, 300, 70, type, type);
    all.TransposeB(), few.TransposeB();
    ASSERT_TRUE(IsRight(all));
    for (const int rows : {1, 4, 9}) {
      few.m = rows;
      ASSERT_TRUE(Succeeds(few.Run()));
      EXPECT_EQ(std::memcmp(few.c.data(), all.c.data(), sizeof(float) * rows * few.n), 0) << rows;
    }
  }
}

}  // namespace
}  // namespace zendnnl::test
