// The C API's ways to pack and unpack weights, and the formats that only it can name.

#include <memory>

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

using Handle = std::unique_ptr<zendnnl_weights, decltype(&zendnnl_weights_destroy)>;

// `cols` columns of K x N weights that are stored N x K.
zendnnl_tensor Columns(const void* data, zendnnl_data_type type, int k, int cols) {
  return {data, type, 2, {k, cols}, {1, k}};
}

testing::AssertionResult MultipliesAs(const Handle& weights, int k, int n, const Element& expected) {
  const DirectMatmul data(3, k, n);
  auto desc = Blank<zendnnl_matmul_desc>();
  desc.a = data.a.view({data.m, k}), desc.packed_b = weights.get(), desc.c = data.c.view({data.m, n});
  const testing::AssertionResult ran = Succeeds(zendnnl_matmul(nullptr, &desc));
  return ran ? Near(data.c, Product(data.m, k, n, data.A(), expected), 1e-4) : ran;
}

TEST(CPacker, PacksPiecesIntoTheCallersMemoryAndUnpacksTheSameBytes) {
  constexpr int k = 96, n = 70, kRowBytes = k / 32 * 34;
  const Blocks blocks(1, k, n);
  const zendnnl_tensor first = Columns(blocks.bytes.data(), ZENDNNL_Q8_0, k, 64),
                       rest = Columns(&blocks.bytes[64 * kRowBytes], ZENDNNL_Q8_0, k, n - 64);
  size_t bytes = 0;
  ASSERT_TRUE(Succeeds(zendnnl_packer_size(nullptr, &first, nullptr, 0, n, &bytes)));
  EXPECT_EQ(bytes, blocks.bytes.size());

  std::vector<uint8_t> memory(bytes), unpacked(blocks.bytes.size());
  zendnnl_packer* packer = nullptr;
  const auto create = [&](size_t room) {
    return zendnnl_packer_create(nullptr, &first, nullptr, 0, n, memory.data(), room, &packer);
  };
  zendnnl_weights* made = nullptr;
  EXPECT_TRUE(Fails(create(bytes - 1), "memory"));
  ASSERT_TRUE(Succeeds(create(bytes)));
  EXPECT_TRUE(Fails(zendnnl_packer_finish(packer, &made), "columns"));

  ASSERT_TRUE(Succeeds(create(bytes)));
  EXPECT_TRUE(Fails(zendnnl_packer_push(packer, &first, nullptr, 0), "columns"));
  ASSERT_TRUE(Succeeds(zendnnl_packer_push(packer, &rest, nullptr, 0)));
  ASSERT_TRUE(Succeeds(zendnnl_packer_finish(packer, &made)));
  const Handle weights(made, zendnnl_weights_destroy);
  EXPECT_TRUE(MultipliesAs(weights, k, n, blocks.Weights()));
  EXPECT_NE(memory, unpacked);

  // The activations' groups may be longer than the weights'.
  const DirectMatmul data(3, k, n);
  auto desc = Blank<zendnnl_matmul_desc>();
  desc.a = data.a.view({3, k}), desc.packed_b = weights.get(), desc.c = data.c.view({3, n});
  const Buffer scales(Type::f32, 3 * 2);
  const zendnnl_quantization tables{scales.view({3, 2}), {}, {}};
  desc.quantize_a_to = ZENDNNL_S8, desc.is_dynamic = true, desc.a_quantization = &tables,
  desc.group_size = 64;
  ASSERT_TRUE(Succeeds(zendnnl_matmul(nullptr, &desc)));
  EXPECT_TRUE(Near(data.c, Product(3, k, n, data.A(), blocks.Weights()), 0.1));

  const zendnnl_tensor whole = Columns(unpacked.data(), ZENDNNL_Q8_0, k, n);
  ASSERT_TRUE(Succeeds(zendnnl_weights_unpack(nullptr, weights.get(), &whole, nullptr)));
  EXPECT_EQ(unpacked, blocks.bytes);
}

TEST(CCheckpoint, PacksAndDequantisesGptqWithItsRowsOutOfOrder) {
  constexpr int k = 16, n = 8;
  const auto quant = [](int row, int col) { return (3 * row + 5 * col) % 16; };
  const auto zero_point = [](int group, int col) { return 1 + (group + 2 * col) % 15; };
  const auto word = [](const auto& field) {
    uint32_t bits = 0;
    for (int i = 0; i < 8; ++i) bits |= uint32_t(field(i)) << 4 * i;
    return bits;
  };
  const Buffer qweight(Type::s32, Tabulate(k / 8, n, [&](int row, int col) {
                         return word([&](int i) { return quant(8 * row + i, col); });
                       }));
  const Buffer qzeros(Type::s32, Tabulate(2, 1, [&](int group, int) {
                        return word([&](int col) { return zero_point(group, col) - 1; });
                      }));
  const Buffer scales = Buffer::Random(1, Type::f16, 2 * n);
  Buffer g_idx(Type::s32, Tabulate(1, k, [](int, int row) { return row % 2; }));
  const auto weight = [&](int row, int col) {
    return (quant(row, col) - zero_point(row % 2, col)) * scales[row % 2 * n + col];
  };

  auto desc = Blank<zendnnl_checkpoint_desc>();
  desc.format = ZENDNNL_CHECKPOINT_GPTQ, desc.bits = 4, desc.weights = qweight.view({k / 8, n});
  desc.scales = scales.view({2, n}), desc.zero_points = qzeros.view({2, 1});
  desc.group_indices = g_idx.view({k});
  zendnnl_weights* made = nullptr;
  ASSERT_TRUE(Succeeds(zendnnl_checkpoint_pack(nullptr, &desc, &made)));
  EXPECT_TRUE(MultipliesAs(Handle(made, zendnnl_weights_destroy), k, n, weight));

  const Buffer floats(Type::f32, n * k);
  const zendnnl_tensor output = floats.view({n, k});
  ASSERT_TRUE(Succeeds(zendnnl_checkpoint_dequantize(nullptr, &desc, &output)));
  EXPECT_TRUE(Near(floats, Tabulate(n, k, [&](int col, int row) { return weight(row, col); }), 0));

  g_idx.Set(5, 2);
  EXPECT_TRUE(Fails(zendnnl_checkpoint_pack(nullptr, &desc, &made), "group ind"));
}

TEST(CFormats, KnowTheLengthOfEachBlock) {
  // With every byte zero, every weight is.
  const std::vector<uint8_t> zeros(512);
  for (const auto& [type, length] : {std::pair{ZENDNNL_Q4_1, 32},
                                     {ZENDNNL_Q5_0, 32},
                                     {ZENDNNL_Q5_1, 32},
                                     {ZENDNNL_IQ4_NL, 32},
                                     {ZENDNNL_MXFP4, 32},
                                     {ZENDNNL_Q2_K, 256},
                                     {ZENDNNL_Q3_K, 256},
                                     {ZENDNNL_Q4_K, 256},
                                     {ZENDNNL_Q5_K, 256},
                                     {ZENDNNL_Q6_K, 256},
                                     {ZENDNNL_IQ4_XS, 256}}) {
    zendnnl_weights* made = nullptr;
    const zendnnl_tensor whole = Columns(zeros.data(), type, length, 1),
                         part = Columns(zeros.data(), type, length / 2, 1);
    EXPECT_TRUE(Fails(zendnnl_weights_create(nullptr, &part, nullptr, &made), std::to_string(length)));
    ASSERT_TRUE(Succeeds(zendnnl_weights_create(nullptr, &whole, nullptr, &made)));
    EXPECT_TRUE(MultipliesAs(Handle(made, zendnnl_weights_destroy), length, 1, [](int, int) { return 0; }));
  }
}

TEST(CEmbedding, LooksUpFp8WithAScaleForEachRow) {
  // 1, -2, 0.5 and 448, and the smallest subnormal, zero, 1.125 and -1.
  const uint8_t codes[] = {0x38, 0xc0, 0x30, 0x7e, 0x01, 0x00, 0x39, 0xb8};
  const Buffer scales(Type::f32, Doubles{2, 512}), indices(Type::s32, Doubles{1, 0}), output(Type::f32, 8);
  auto desc = Blank<zendnnl_embedding_desc>();
  desc.table = {codes, ZENDNNL_F8_E4M3, 2, {2, 4}, {}}, desc.quantization.scales = scales.view({2, 1});
  desc.indices = indices.view({2}), desc.output = output.view({2, 4});
  ASSERT_TRUE(Succeeds(zendnnl_embedding(nullptr, &desc, 1)));
  EXPECT_TRUE(Near(output, {1, 0, 576, -512, 2, -4, 1, 896}, 0));
}

}  // namespace
}  // namespace zendnnl::test
