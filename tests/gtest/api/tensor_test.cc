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
  EXPECT_EQ(tensor.get_buffer_sz_bytes(), 4096u);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.get_raw_handle_const()) % 4096, 0u);
  EXPECT_EQ(tensor.at({1, 2, 3}), 0);
  EXPECT_EQ(tensor.tensor_info(), "x[2,3,4]:bf16:abc:");
  EXPECT_EQ(tensor.set_size({9}).get_dim(), 3u);
  EXPECT_EQ(tensor_t().set_size({2}).set_storage(64, 100).create().get_buffer_sz_bytes(), 448u);
  EXPECT_EQ(tensor_t().set_size({2}).set_nelem(10).create().get_buffer_sz_bytes(), 40u);
  EXPECT_EQ(tensor_t().set_layout(tensor_layout_t::oblique).set_nelem(10).create().get_nelem(), 10u);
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
  EXPECT_TRUE(repeated.at({99, 2}) == 2 && repeated.get_layout() == 0 && turned.get_layout() == 0);
  EXPECT_TRUE(part.get_nelem() == 6 && repeated.get_nelem() == 3);
  EXPECT_TRUE(part.get_raw_handle_const({1, 1}) == data.data(15) &&
              part.get_raw_handle_unsafe({1}) == data.data(14));
}

TEST(Tensor, HasALetterForThePlaceOfEachAxis) {
  const std::pair<const char*, Sizes> orders[] = {{"abc", {12, 4, 1}}, {"acb", {12, 1, 3}},
                                                  {"bac", {4, 8, 1}},  {"bca", {3, 1, 6}},
                                                  {"cab", {1, 8, 2}},  {"cba", {1, 2, 6}}};
  const auto sized = [](const Sizes& sizes) { return tensor_t().set_size(sizes).set_storage(); };
  for (const auto& [order, strides] : orders) {
    EXPECT_EQ(sized({2, 3, 4}).set_order(order).create().get_stride(), strides);
    EXPECT_EQ(sized({2, 3, 4}).set_stride(strides).create().get_order(), order);
    EXPECT_TRUE(sized({2, 3, 4}).set_stride(strides).set_order(order).create().check()) << order;
  }
  EXPECT_EQ(sized({4, 1}).set_stride({1, 1}).create().get_order(), "ab");
  EXPECT_EQ(sized({15, 10, 1, 1}).set_stride({1, 15, 1, 150}).create().get_order(), "cbda");
  EXPECT_EQ(sized({10, 5, 4, 6}).set_stride({4, 0, 1, 0}).create().get_order(), "cadb");
}

TEST(Tensor, GathersItsLayoutFlags) {
  const tensor_t tensor =
      tensor_t().set_layout(tensor_layout_t::blocked).set_layout(tensor_layout_t::quantized);
  EXPECT_EQ(tensor.get_layout(), 16 | 8);
}

TEST(Tensor, TakesOtherStorageAndBecomesConstOnceCreated) {
  Buffer first(Type::f32, {1, 2}), second(Type::f32, {3, 4}), small(Type::f32, Doubles{5});
  tensor_t tensor = first.borrow({2}).create();
  const tensor_t other = second.borrow({2}).create();
  EXPECT_TRUE(tensor != other && tensor == first.borrow({2}).create());
  EXPECT_EQ(tensor.set_storage(other).at({1}), 4);
  EXPECT_TRUE(tensor == other && tensor.hash() == other.get_hash());

  EXPECT_THROW(tensor.set_const(true).get_raw_handle_unsafe(), exception_t);
  EXPECT_EQ(tensor.set_const(false).get_raw_handle_unsafe(), second.data());

  EXPECT_TRUE(Fails(tensor.set_storage(small.borrow({1}).create()).get_last_status(), "does not fit",
                    status_t::memory_bad_storage));
  EXPECT_FALSE(tensor == tensor_t() || tensor != tensor_t());
}

TEST(Tensor, IsResetByAMove) {
  tensor_t first = tensor_t().set_name("x").set_size({4}).set_storage().create();
  tensor_t second = std::move(first);
  EXPECT_TRUE(!first.check() && first.get_dim() == 0 && first.get_name() == "x");
  EXPECT_TRUE(second.check() && second.get_storage_count() == 1 && second.get_name() == "x");
  first = std::move(second);
  EXPECT_TRUE(first.check() && !second.check() && second.hash() == 0);
}

TEST(Tensor, LendsItsOptionsToAnother) {
  tensor_t model =
      tensor_t().set_size({2, 3}).set_aligned_size({4, 3}).set_order("ba").set_data_type(Type::s8);
  const memory::tensor_option_t option = model.set_storage().create().get_tensor_option();
  const tensor_t alike = tensor_t().set_tensor_option(option).set_storage().create();
  EXPECT_TRUE(alike.check() && alike != model && alike.get_tensor_option().hash() == option.hash());
  EXPECT_TRUE(alike.get_stride() == (Sizes{1, 4}) && alike.get_data_type() == Type::s8);
  // The strides of the model would make these rows overlap.
  EXPECT_FALSE(tensor_t().set_tensor_option(option).set_size({8, 3}).set_storage().create().check());
}

TEST(Tensor, CanBeMendedAfterItFails) {
  Buffer data(Type::f32, 6);
  tensor_t tensor = data.borrow({2, 4});
  ASSERT_FALSE(tensor.create().check());
  EXPECT_EQ(tensor.set_size({2, 3}).create().get_stride(), (Sizes{3, 1}));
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
  EXPECT_TRUE(plain.get_quant_scale_size().empty() && plain.get_quant_scale_stride().empty() &&
              plain.get_quant_scale_block_size().empty() && plain.get_quant_scale_data_type() == Type::none &&
              !plain.get_quant_scale_raw_handle_const() && !plain.get_quant_scale_raw_handle_const({0, 0}) &&
              plain.compute_quant_scale_offset({1, 1}) == 0);

  tensor_t tensor = codes.borrow({4, 2}).set_quant_scale(scale.borrow({2, 2}).create());
  EXPECT_EQ(tensor.get_quant_subtype(), quant_subtype_t::symmetric);
  EXPECT_TRUE(tensor.get_quant_zero_size().empty() && tensor.get_quant_zero_stride().empty() &&
              tensor.get_quant_zero_block_size().empty() && tensor.get_quant_zero_data_type() == Type::none &&
              !tensor.get_quant_zero_raw_handle_const());
  tensor.set_quant_zero_point(zero.borrow({1, 1}).create()).create();
  EXPECT_TRUE(tensor.is_quantized() && tensor.get_quant_type() == quant_type_t::uniform &&
              tensor.get_quant_subtype() == quant_subtype_t::asymmetric);
  EXPECT_EQ(tensor.at({3, 0}), 7);
  EXPECT_TRUE(tensor.compute_quant_scale_offset({3, 1}) == 3 &&
              tensor.get_quant_scale_raw_handle_const({3, 0}) == scale.data(2));
  EXPECT_TRUE(tensor.compute_quant_zero_offset({3, 1}) == 0 &&
              tensor.get_quant_zero_raw_handle_const({3, 1}) == zero.data());
  EXPECT_EQ(tensor.set_name("q").tensor_info(), "q[4,2]:s8:ab:scale(bf16:[2,2]):zp(s32:[1,1]):");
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
  EXPECT_TRUE(
      fails(data.borrow({2, 3}).set_stride({3, 1}).set_order("ba"), "order", status_t::memory_bad_stride));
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
