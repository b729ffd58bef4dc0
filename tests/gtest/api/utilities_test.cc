// The small types and functions beside ZenDNN's operators.

#include <chrono>
#include <thread>
#include <type_traits>

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

TEST(DataTypes, HaveSizesAndNames) {
  const std::tuple<Type, uint32_t, const char*> types[] = {
      {Type::none, 0, "none"}, {Type::f32, 4, "f32"},         {Type::f16, 2, "f16"}, {Type::bf16, 2, "bf16"},
      {Type::s32, 4, "s32"},   {Type::s64, 8, "s64"},         {Type::s16, 2, "s16"}, {Type::s8, 1, "s8"},
      {Type::s4, 1, "s4"},     {Type::u32, 4, "u32"},         {Type::u16, 2, "u16"}, {Type::u8, 1, "u8"},
      {Type::u4, 1, "u4"},     {kUnknown<Type>, 0, "unknown"}};
  for (const auto& [type, size, name] : types) {
    EXPECT_EQ(common::size_of(type), size);
    EXPECT_EQ(common::dtype_info(type), name);
  }
}

// Every finite value, and the floats at and beside the tie between it and the next.
template <typename Narrow>
void ExpectRoundingToEven(Type type, int infinity) {
  Buffer all(type, infinity + 2);
  for (uint16_t bits = 0; bits < all.size(); ++bits) std::memcpy(all.data(bits), &bits, 2);
  for (int bits = 0; bits < infinity; ++bits) {
    const double low = all[bits], high = all[bits + 1];
    const auto tie = static_cast<float>(low + (bits + 1 < infinity ? high - low : low - all[bits - 1]) / 2);
    const Narrow narrow = low;
    ASSERT_EQ(std::memcmp(&narrow, all.data(bits), 2), 0) << bits;
    ASSERT_EQ(float{Narrow(std::nextafter(tie, 0.0f))}, low) << bits;
    ASSERT_EQ(float{Narrow(-tie)}, bits % 2 ? -high : -low) << bits;
    ASSERT_EQ(float{Narrow(std::nextafter(tie, INFINITY))}, high) << bits;
  }
  EXPECT_TRUE(std::isnan(float{Narrow(NAN)}));
  Narrow sum = 1;
  (((sum += 2) *= 4) -= 2) /= 5;
  EXPECT_EQ(sum, 2.0f);
}

TEST(DataTypes, NarrowFloatsRoundToEven) {
  ExpectRoundingToEven<bfloat16_t>(Type::bf16, 0x7f80);
  ExpectRoundingToEven<float16_t>(Type::f16, 0x7c00);
}

TEST(DataTypes, NarrowFloatsConvertBitsAndBuffers) {
  const float values[] = {1, -2.5};
  float back[2];
  EXPECT_TRUE(bfloat16_t::f32_to_bf16_val(1) == 0x3f80 &&
              bfloat16_t::bf16_to_f32_val(int16_t(0xc020)) == -2.5);
  EXPECT_TRUE(float16_t::f32_to_f16_val(1) == 0x3c00 && float16_t::f16_to_f32_val(0xc100) == -2.5);
  EXPECT_TRUE(bfloat16_t::from_bits(0x4040) == 3 && float16_t::from_bits(0x4200) == 3 &&
              int(bfloat16_t(2.5f)) == 2);

  bfloat16_t brains[2];
  int16_t signed_bits[2];
  bfloat16_t::f32_to_bf16(values, brains, 2);
  bfloat16_t::f32_to_bf16_vec(values, signed_bits, 2);
  uint16_t bits[] = {brains[0].raw(), static_cast<uint16_t>(signed_bits[1])};
  bfloat16_t::bf16_to_f32_buf(bits, back, 2);
  EXPECT_TRUE(back[0] == 1 && back[1] == -2.5);

  float16_t halves[2];
  float16_t::f32_to_f16(values, halves, 2);
  float16_t::f32_to_f16(values, bits, 2);
  bits[0] = halves[1].raw();
  float16_t::f16_to_f32_buf(bits, back, 2);
  EXPECT_TRUE(back[0] == -2.5 && back[1] == -2.5);
}

TEST(DataTypes, MapToCppTypesAndAreReadByName) {
  EXPECT_TRUE((std::is_same_v<common::prec_traits<Type::bf16>::type, bfloat16_t>));
  EXPECT_TRUE((std::is_same_v<common::prec_traits<Type::s4>::type, uint8_t>));
  EXPECT_EQ(common::data_traits<int8_t>::data_type, Type::s8);
  const int32_t wide[] = {0, (1 << 24) + 1};
  EXPECT_EQ(memory::read_and_cast<int32_t>(wide, Type::s32, 1), wide[1]);
  EXPECT_EQ(memory::read_and_cast<float>(nullptr, Type::f32), 0);
  EXPECT_EQ(memory::compute_product(std::vector<uint64_t>{2, 3, 4}), 24);
}

TEST(Logs, HaveOneFunctionForBothNamespaces) {
  EXPECT_EQ(&interface::testlog_info<int>, &error_handling::testlog_info<int>);
  EXPECT_EQ(&interface::log_error<int>, &error_handling::log_error<int>);
  EXPECT_EQ(error_handling::apilog_info_enabled(), zendnnl_is_logged(ZENDNNL_LOG_API, ZENDNNL_LOG_INFO));
}

TEST(Exception, NamesItsPlace) {
  EXPECT_STREQ(exception_t("file.cc", 7, "fault").what(), "file.cc:7: fault");
  EXPECT_THROW(EXCEPTION_WITH_LOC("fault"), exception_t);
}

TEST(Profiler, TimesOneRunAtATime) {
  profile::profiler_t watch;
  EXPECT_EQ(watch.tbp_stop(), status_t::failure);
  EXPECT_TRUE(watch.tbp_start() == status_t::success && watch.tbp_start() == status_t::failure);
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  EXPECT_EQ(watch.tbp_stop(), status_t::success);
  const double milliseconds = watch.tbp_elapsedtime();
  EXPECT_GE(milliseconds, 2);
  watch.tbp_set_default_res(profile::time_res_t::microseconds);
  EXPECT_DOUBLE_EQ(watch.tbp_elapsedtime(), 1000 * milliseconds);
  EXPECT_STREQ(watch.get_res_str(), "us");
}

TEST(Config, NamesTheHintOfCallsThatGiveNone) {
  auto& products = ops::matmul_config_t::instance();
  EXPECT_EQ(products.str_to_matmul_algo("OneDNN"), matmul_algo_t::onednn);
  EXPECT_EQ(products.str_to_matmul_algo("native_brgemm"), matmul_algo_t::native_brgemm);
  EXPECT_EQ(products.str_to_matmul_algo("other"), matmul_algo_t::algo_count);
  EXPECT_STREQ(lowoha::matmul::kernel_to_string(matmul_algo_t::auto_tuner), "auto_tuner");
  EXPECT_STREQ(lowoha::matmul::kernel_to_string(kUnknown<matmul_algo_t>), "none");
  products.set_algo(static_cast<int32_t>(matmul_algo_t::onednn));
  EXPECT_TRUE(products.hint(false) == matmul_algo_t::onednn && products.hint(true) == matmul_algo_t::none);
  DirectMatmul call(3, 4, 5);
  EXPECT_TRUE(Succeeds(call.Run()));
  EXPECT_TRUE(Near(call.c, call.PlainProduct()));
  products.set_default_config();
  EXPECT_EQ(products.get_algo(), -1);

  auto& bags = ops::embag_config_t::instance();
  EXPECT_EQ(bags.str_to_embag_kernel("fbgemm"), ops::embag_kernel_t::fbgemm);
  EXPECT_EQ(bags.str_to_thread_algo("ccd_threaded"), ops::eb_thread_algo_t::ccd_threaded);
  EXPECT_TRUE(bags.get_kernel() == -1 && bags.get_accum_type() == Type::f32);
}

}  // namespace
}  // namespace zendnnl::test
