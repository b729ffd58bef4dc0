// The cache behind is_weights_const.

#include <deque>
#include <thread>

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

class WeightCache : public testing::Test {
 protected:
  WeightCache() { zendnnl_cache_forget(nullptr); }
  ~WeightCache() override { zendnnl_cache_set_budget(budget_); }

  static size_t entries() { return zendnnl_cache_get_info().entries; }

  static testing::AssertionResult IsRight(DirectMatmul& call) {
    const testing::AssertionResult ran = Succeeds(call.Run());
    return ran ? Near(call.c, call.PlainProduct()) : ran;
  }

 private:
  const size_t budget_ = zendnnl_cache_get_info().budget;
};

TEST_F(WeightCache, HoldsOneCopyOfWhatIsConstant) {
  DirectMatmul call(4, 64, 64), other(4, 64, 64);
  call.is_const = false;
  EXPECT_TRUE(IsRight(call) && entries() == 0);
  call.is_const = true, call.params.weight_cache_type = 0;
  EXPECT_TRUE(IsRight(call) && entries() == 0);
  call.params.weight_cache_type = 2;
  EXPECT_TRUE(IsRight(call) && IsRight(call) && IsRight(other) && entries() == 2);
  EXPECT_GE(zendnnl_cache_get_info().bytes, 2 * call.b.bytes());
  zendnnl_cache_forget(call.b.data());
  EXPECT_EQ(entries(), 1u);
}

TEST_F(WeightCache, NoticesMemoryThatIsReusedOrReadAnotherWay) {
  for (const int side : {4, 300}) {
    DirectMatmul call(2, side, side);
    for (unsigned seed = 10; seed < 14; ++seed) {
      std::memcpy(call.b.data(), Buffer::Random(seed, Type::f32, call.b.size()).data(), call.b.bytes());
      EXPECT_TRUE(IsRight(call));
    }
    call.TransposeB();
    EXPECT_TRUE(IsRight(call));
    call.k -= 1;
    EXPECT_TRUE(IsRight(call));
  }
}

TEST_F(WeightCache, NoticesOtherScalesForTheSameWeights) {
  DirectMatmul call(3, 64, 40, Type::f32, Type::s8);
  Buffer scales(Type::f32, Doubles(40, 1));
  call.params.quant_params.wei_scale = {scales.data(), Type::f32, {1, 40}};
  EXPECT_TRUE(IsRight(call));
  scales.Set(17, 2);
  ASSERT_TRUE(Succeeds(call.Run()));
  EXPECT_TRUE(
      Near(call.c, Product(3, 64, 40, call.A(), [&](int i, int j) { return call.B()(i, j) * scales[j]; })));
}

TEST_F(WeightCache, ChecksEveryScaleOfATableThatHasMovedOrIsNotConstant) {
  for (const bool is_const : {true, false}) {
    DirectMatmul call(1, 256, 256, Type::f32, Type::s8);
    const zendnnl_tensor plain = call.b.view({256, 256});
    std::vector<uint8_t> packed(2 * call.b.bytes());
    ASSERT_TRUE(Succeeds(zendnnl_prepack(nullptr, &plain, packed.data(), packed.size())));
    if (!is_const) call.is_const = false, call.weights = packed.data(), call.params.mem_format_b = 'r';

    std::vector<Buffer> tables(4, Buffer(Type::f32, Doubles(8 * 256, 1)));
    for (int i = 0; i < 4; ++i) {
      Buffer& scales = tables[is_const ? i : 0];
      scales.Set(300, 1 + i / 2);
      call.params.quant_params.wei_scale = {scales.data(), Type::f32, {8, 256}};
      ASSERT_TRUE(Succeeds(call.Run()));
      EXPECT_TRUE(Near(call.c, Product(1, 256, 256, call.A(), [&](int k, int n) {
                         return call.B()(k, n) * scales[k / 32 * 256 + n];
                       })));
    }
    EXPECT_EQ(entries(), is_const);
    zendnnl_cache_forget(nullptr);
  }
}

TEST_F(WeightCache, IsToldOfASmallEditByAVersion) {
  const DirectMatmul data(2, 200, 200);
  Buffer weights = data.b;
  auto desc = Blank<zendnnl_matmul_desc>();
  desc.a = data.a.view({2, 200}), desc.b = weights.view({200, 200}), desc.c = data.c.view({2, 200});
  desc.b_storage = ZENDNNL_STORAGE_CONSTANT;
  for (; desc.b_version < 3; ++desc.b_version) {
    weights.Set(12345, desc.b_version);
    ASSERT_TRUE(Succeeds(zendnnl_matmul(nullptr, &desc)));
    EXPECT_TRUE(Near(data.c, Product(2, 200, 200, data.A(), Stored(weights, 200))));
  }
  EXPECT_EQ(entries(), 1u);
}

TEST_F(WeightCache, StaysWithinItsBudgetWhileManyThreadsCall) {
  std::deque<DirectMatmul> layers;
  for (int i = 0; i < 8; ++i) layers.emplace_back(3, 64, 64, Type::f32, Type::f32, Type::f32, 10 * i);
  const size_t budget = 7 * layers[0].b.bytes() / 2;
  zendnnl_cache_set_budget(budget);
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, own = layers]() mutable {
      for (int step = 0; step < 40; ++step) {
        own[step % 8].weights = layers[step % 8].b.data();
        EXPECT_TRUE(IsRight(own[step % 8]));
        EXPECT_LE(zendnnl_cache_get_info().bytes, budget);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(entries(), 3u);
}

}  // namespace
}  // namespace zendnnl::test
