// The tensors of the object API.

#include "tests/gtest/api/support.h"

namespace zendnnl::test {
namespace {

using Sizes = std::vector<uint64_t>;

TEST(Tensor, AllocatesZerosAndDescribesItself) {
  tensor_t tensor = tensor_t().set_name("x").set_size({2, 3, 4}).set_data_type(Type::bf16).set_storage(4096);
  EXPECT_FALSE(tensor.check());
  EXPECT_EQ(tensor.get_hash(), 0u);
  ASSERT_TRUE(Succeeds(tensor.create().get_last_status()));
  EXPECT_TRUE(tensor.get_name() == "x" && tensor.get_dim() == 3 && tensor.get_size(1) == 3 &&
              tensor.get_nelem() == 24);
  EXPECT_TRUE(tensor.get_data_type() == Type::bf16 && tensor.get_order() == "abc" &&
              tensor.get_layout() == 0 && !tensor.get_const());
  EXPECT_EQ(tensor.get_stride(), (Sizes{12, 4, 1}));
  EXPECT_EQ(tensor.get_aligned_size(), tensor.get_size());
  EXPECT_EQ(tensor.get_buffer_sz_bytes(), 48u);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.get_raw_handle_const()) % 4096, 0u);
  EXPECT_EQ(tensor.at({1, 2, 3}), 0);
  EXPECT_EQ(tensor.tensor_info(), "x[2,3,4]:bf16");
  EXPECT_EQ(tensor.set_size({9}).get_dim(), 3u);
  EXPECT_EQ(tensor_t().set_size({2}).set_storage(64, 100).create().get_buffer_sz_bytes(), 400u);
  EXPECT_EQ(tensor_t().set_size({2}).set_nelem(10).set_storage().create().get_nelem(), 10u);
}

TEST(Tensor, CopiesShareTheirStorage) {
  tensor_t first = tensor_t().set_size({4}).set_storage().create(), copy = first;
  const tensor_t square = tensor_t().set_size({2, 2}).set_storage(first).create();
  static_cast<float*>(first.get_raw_handle_unsafe())[3] = 7;
  EXPECT_TRUE(copy.at({3}) == 7 && square.at({1, 1}) == 7 && square.get_storage_count() == 3);
  EXPECT_TRUE(first.get_hash() == copy.get_hash() && first.get_hash() != square.get_hash());
  first.reset(), copy.reset();
  EXPECT_TRUE(!first.check() && square.at({1, 1}) == 7 && square.get_storage_count() == 1);
}

TEST(Tensor, PlacesElementsByOrderAlignmentStridesAndBase) {
  Buffer data(Type::s32, Tabulate(1, 24, [](int, int i) { return i; }));
  const tensor_t turned = data.borrow({4, 6}).set_order("ba").create();
  EXPECT_TRUE(turned.is_transposed() && turned.at({1, 2}) == 9 && turned.get_stride(1) == 4);
  const tensor_t part = data.borrow({2, 3}).set_aligned_size({4, 6}).set_base_index({1, 2}).create();
  EXPECT_TRUE(!part.is_transposed() && part.compute_offset({1, 1}) == 15 && part.get_aligned_size(1) == 6);
  EXPECT_EQ(part.get_base_index(), (Sizes{1, 2}));
  EXPECT_EQ(part.get_layout(), static_cast<uint16_t>(tensor_layout_t::aligned));
  const tensor_t repeated = data.borrow({100, 3}).set_stride({0, 1}).create();
  EXPECT_TRUE(repeated.at({99, 2}) == 2 &&
              repeated.get_layout() == static_cast<uint16_t>(tensor_layout_t::broadcast));
}

TEST(Tensor, ReadsEveryType) {
  for (const Type type :
       {Type::f32, Type::f16, Type::bf16, Type::s32, Type::s64, Type::s8, Type::s4, Type::u8, Type::u4}) {
    Buffer data = Buffer::Random(1, type, 15);
    const tensor_t tensor = data.borrow({3, 5}).create();
    EXPECT_EQ(Tabulate(3, 5, [&](uint64_t i, uint64_t j) { return tensor.at({i, j}); }), data.values());
  }
}

TEST(Tensor, CarriesItsScalesAndZeroPoints) {
  Buffer codes(Type::s8, {1, 2, 3, 4, 5, 6, 7, 8}), scale(Type::bf16, {1, 2, 4, 8}),
      zero(Type::s32, Doubles{1});
  const tensor_t plain = codes.borrow({4, 2}).create();
  EXPECT_TRUE(!plain.is_quantized() && plain.get_quant_type() == quant_type_t::none &&
              plain.get_quant_subtype() == quant_subtype_t::none);
  EXPECT_THROW(plain.get_quant_scale_size(), exception_t);

  tensor_t tensor = codes.borrow({4, 2}).set_quant_scale(scale.borrow({2, 2}).create());
  EXPECT_EQ(tensor.get_quant_subtype(), quant_subtype_t::symmetric);
  tensor.set_quant_zero_point(zero.borrow({1, 1}).create()).create();
  EXPECT_TRUE(tensor.is_quantized() && tensor.get_quant_type() == quant_type_t::uniform &&
              tensor.get_quant_subtype() == quant_subtype_t::asymmetric);
  EXPECT_EQ(tensor.at({3, 0}), 24);
  EXPECT_TRUE(tensor.get_quant_scale_size() == (Sizes{2, 2}) &&
              tensor.get_quant_scale_stride() == (Sizes{2, 1}) &&
              tensor.get_quant_scale_block_size() == (Sizes{2, 1}));
  EXPECT_TRUE(tensor.get_quant_zero_size() == (Sizes{1, 1}) &&
              tensor.get_quant_zero_stride() == (Sizes{1, 1}) &&
              tensor.get_quant_zero_block_size() == (Sizes{4, 2}));
  EXPECT_TRUE(tensor.get_quant_scale_data_type() == Type::bf16 &&
              tensor.get_quant_scale_raw_handle_const() == scale.data());
  EXPECT_TRUE(tensor.get_quant_zero_data_type() == Type::s32 &&
              tensor.get_quant_zero_raw_handle_const() == zero.data());
}

TEST(Tensor, ReportsWhatIsWrongWithIt) {
  Buffer data(Type::f32, 6);
  const auto fails = [](tensor_t tensor, const char* cause, status_t status) {
    return Fails(tensor.create().get_last_status(), cause, status);
  };
  EXPECT_TRUE(fails(data.borrow({}), "sizes", status_t::memory_bad_size));
  EXPECT_TRUE(fails(data.borrow({2, static_cast<uint64_t>(-3)}), "too large", status_t::memory_bad_size));
  EXPECT_TRUE(
      fails(data.borrow({2, 3}).set_aligned_size({2, 2}), "aligned size", status_t::memory_bad_aligned_size));
  EXPECT_TRUE(fails(data.borrow({2, 3}).set_order("aa"), "order", status_t::memory_bad_order));
  EXPECT_TRUE(fails(data.borrow({2, 3}).set_stride({1}), "stride", status_t::memory_bad_stride));
  EXPECT_TRUE(fails(data.borrow({2, 3}).set_base_index({1}), "base", status_t::memory_bad_base));
  EXPECT_TRUE(fails(data.borrow({2, 3}).set_data_type(kUnknown<Type>), "type", status_t::memory_bad_meta));
  EXPECT_TRUE(fails(data.borrow({2, 3}).set_quant_scale(tensor_t()), "scale", status_t::memory_bad_quant));
  EXPECT_TRUE(fails(data.borrow({2, 4}), "does not fit", status_t::memory_bad_storage));
  EXPECT_TRUE(fails(tensor_t().set_size({2}), "no storage", status_t::memory_bad_storage));
  EXPECT_TRUE(
      fails(tensor_t().set_size({2}).set_storage(nullptr, 8), "no storage", status_t::memory_bad_storage));

  const tensor_t constant = data.borrow({2, 3}).set_const(true).create();
  EXPECT_THROW(constant.get_raw_handle_unsafe(), exception_t);
  EXPECT_THROW(constant.at({2, 0}), exception_t);
  EXPECT_THROW(constant.get_size(2), exception_t);
  EXPECT_THROW(tensor_t().get_raw_handle_const(), exception_t);
}

}  // namespace
}  // namespace zendnnl::test
