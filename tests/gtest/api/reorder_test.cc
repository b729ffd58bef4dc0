// Converting, quantising and prepacking, in both APIs.

#include "tests/gtest/api/direct_matmul.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using namespace lowoha::reorder;

reorder_params_t Between(const Buffer& from, const Buffer& to, const std::vector<int64_t>& shape) {
  reorder_params_t params;
  params.src_dtype = from.type(), params.dst_dtype = to.type();
  params.src_shape = params.dst_shape = shape;
  return params;
}

TEST(ReorderDirect, DescribesItsShape) {
  reorder_params_t params;
  EXPECT_FALSE(params.is_shaped() || params.has_src_strides() || params.has_dst_strides() || params.nelems());
  params.src_shape = {5};
  EXPECT_TRUE(params.is_1d() && params.is_shaped() && !params.shapes_match() && params.M() == 5 &&
              params.N() == 1);
  params.src_shape = {4, 5};
  EXPECT_TRUE(params.is_2d() && params.is_src_contiguous() && params.batch() == 1 && params.M() == 4);
  params.src_shape = params.dst_shape = {3, 4, 5};
  params.src_strides = params.dst_strides = {20, 5, 1};
  EXPECT_TRUE(params.is_3d() && params.shapes_match() && params.is_src_contiguous() &&
              params.has_dst_strides());
  EXPECT_TRUE(params.nelems() == 60 && params.batch() == 3 && params.M() == 4 && params.N() == 5);
  params.src_strides[0] = 24;
  EXPECT_FALSE(params.is_src_contiguous());
}

TEST(ReorderDirect, QuantisesAStridedSourceAndBack) {
  const Buffer source = Buffer::Random(1, Type::bf16, 2 * 300);
  Buffer scale(Type::f32, Tabulate(3, 4, [](int i, int j) { return std::ldexp(1, -5 - (i + j) % 4); }));
  Buffer zero(Type::s32, Tabulate(3, 4, [](int i, int j) { return 100 + i + j; })), codes(Type::u8, 240),
      back(Type::f32, 240);
  const auto entry = [](int i, int j) { return i % 6 / 2 * 4 + j / 5; };
  reorder_params_t params = Between(source, codes, {2, 6, 20});
  params.src_strides = {300, 45, 2};
  params.quant_params = {{scale.data(), Type::f32, {1, 3, 4}}, {zero.data(), Type::s32, {1, 3, 4}}};
  ASSERT_TRUE(Succeeds(reorder_direct(source.data(), codes.data(), params)));
  EXPECT_TRUE(Near(codes, Tabulate(12, 20, [&](int i, int j) {
                     return Quantize(source[i / 6 * 300 + i % 6 * 45 + 2 * j], scale[entry(i, j)],
                                     zero[entry(i, j)], 0, 255);
                   })));

  params.src_strides.clear();
  params.src_dtype = Type::u8, params.dst_dtype = Type::f32;
  ASSERT_TRUE(Succeeds(reorder_direct(codes.data(), back.data(), params)));
  EXPECT_TRUE(Near(back, Tabulate(12, 20, [&](int i, int j) {
                     return (codes[i * 20 + j] - zero[entry(i, j)]) * scale[entry(i, j)];
                   })));
}

TEST(ReorderDirect, ScalesBetweenFloatsAsZenDnnDoes) {
  const std::tuple<Type, Type, bool> pairs[] = {
      {Type::f32, Type::bf16, true},  {Type::f32, Type::f16, true},  {Type::bf16, Type::f16, true},
      {Type::bf16, Type::f32, false}, {Type::f16, Type::f32, false}, {Type::f16, Type::bf16, false}};
  for (const auto& [from, to, divides] : pairs) {
    const Buffer source = Buffer::Random(1, from, 21);
    Buffer output(to, 21);
    reorder_params_t params = Between(source, output, {21});
    ASSERT_TRUE(Succeeds(reorder_direct(source.data(), output.data(), params)));
    EXPECT_EQ(output.values(), source.values());

    float scale = 4;
    int32_t zero = 1;
    params.quant_params = {{&scale, Type::f32, {1}}, {&zero, Type::s32, {1}}};
    ASSERT_TRUE(Succeeds(reorder_direct(source.data(), output.data(), params)));
    EXPECT_TRUE(Near(output, Tabulate(1, 21, [&, divides = divides](int, int i) {
                       return divides ? source[i] / 4 + 1 : (source[i] - 1) * 4;
                     })));
  }
}

TEST(ReorderDirect, FindsItsOwnScales) {
  const Buffer source(Type::f32, {-127, 10, 1, 128, 254, -4, 1, 0});
  Buffer codes(Type::u8, 8), scale(Type::f32, 2), zero(Type::s32, 2);
  reorder_params_t params = Between(source, codes, {2, 4});
  params.dynamic_quant = true;
  params.quant_params = {{scale.data(), Type::f32, {2, 1}}, {zero.data(), Type::s32, {2, 1}}};
  ASSERT_TRUE(Succeeds(reorder_direct(source.data(), codes.data(), params)));
  EXPECT_TRUE(Near(codes, {0, 137, 128, 255, 255, 0, 5, 4}));
  EXPECT_TRUE(Near(scale, {1, 258.0 / 255}));
  EXPECT_TRUE(Near(zero, {127, 4}));

  params.dst_dtype = Type::s8;
  params.quant_params.zero_point = {};
  ASSERT_TRUE(Succeeds(reorder_direct(source.data(), nullptr, params)));
  EXPECT_TRUE(Near(scale, {128.0 / 127, 2}));
}

TEST(ReorderDirect, RefusesBadArguments) {
  Buffer source(Type::f32, 6), output(Type::bf16, 6);
  const auto run = [&](void (*change)(reorder_params_t&)) {
    reorder_params_t params = Between(source, output, {2, 3});
    return change(params), reorder_direct(source.data(), output.data(), params);
  };
  EXPECT_TRUE(Fails(run([](reorder_params_t& params) { params.src_shape.clear(); }), "src_shape"));
  EXPECT_TRUE(Fails(run([](reorder_params_t& params) { params.src_shape[0] = -2; }), "-2"));
  EXPECT_TRUE(Fails(run([](reorder_params_t& params) { params.dst_shape = {3, 2}; }), "3x2"));
  EXPECT_TRUE(Fails(run([](reorder_params_t& params) { params.src_strides = {1}; }), "src_strides"));
  EXPECT_TRUE(Fails(run([](reorder_params_t& params) { params.dst_strides = {4, 1}; }), "dst_strides",
                    status_t::unimplemented));
  EXPECT_TRUE(Fails(run([](reorder_params_t& params) { params.dst_dtype = kUnknown<Type>; }), "99"));
  EXPECT_TRUE(Fails(run([](reorder_params_t& params) { params.algo = kUnknown<reorder_algo_t>; }), "algo"));
  EXPECT_TRUE(Fails(run([](reorder_params_t& params) { params.is_prepack = true; }), "type"));
  reorder_params_t params = Between(source, output, {6});
  EXPECT_TRUE(Fails(reorder_direct(nullptr, output.data(), params), "NULL"));
  EXPECT_TRUE(Fails(reorder_direct(source.data(), nullptr, params), "NULL"));
  params.prepack = {matmul_algo_t::aocl_dlp_blocked, Type::f32, Type::f32, -8, 4, 4};
  EXPECT_EQ(weight_prepack_size(params), 0u);
  EXPECT_TRUE(Blames("-8"));
}

TEST(GroupDynamicQuant, QuantisesEachMatrixByRowsOrGroups) {
  for (const int groups : {0, 2}) {
    const Buffer first = Quantizable(1, Type::bf16, 3 * 96), second = Quantizable(2, Type::bf16, 128);
    Buffer codes[] = {{Type::s8, 3 * 64}, {Type::s8, 128}}, scales(Type::f32, 4 * std::max(groups, 1));
    const auto run = [&](std::vector<int> rows) {
      return group_dynamic_quant({first.data(), nullptr, second.data()}, rows, {64, 64, 128},
                                 {{96, 1}, {}, {}}, {codes[0].data(), nullptr, codes[1].data()}, {},
                                 {scales.data(), nullptr, scales.data(scales.size() / 4 * 3)},
                                 {Type::bf16, Type::s8, Type::f32, 0, groups});
    };
    ASSERT_TRUE(Succeeds(run({3, 0, 1})));
    EXPECT_TRUE(Near(codes[0], Tabulate(3, 64, [&](int i, int j) { return 64 * first[i * 96 + j]; })));
    EXPECT_TRUE(Near(codes[1], Tabulate(1, 128, [&](int, int j) { return 64 * second[j]; })));
    EXPECT_TRUE(Near(scales, Doubles(scales.size(), 1.0 / 64), 0));
    EXPECT_TRUE(Fails(run({3, 0}), "src"));
    EXPECT_TRUE(Fails(run({3, 1, 1}), "NULL"));
    EXPECT_TRUE(Fails(run({-3, 0, 1}), "-3"));
  }
}

TEST(ReorderDirect, TakesAGroupSizeThatDoesNotDivideTheRow) {
  for (const int k : ShortGroups::kDepths) {
    const int groups = k / 128 + 1;
    const Doubles numbers = Tabulate(2, groups, [](int i, int j) { return 1 + i + j; });
    const Buffer source(Type::f32, Tabulate(2, k, [](int i, int j) { return 127 * (1 + i + j / 128); }));
    Buffer scales(Type::f32, 2 * groups), codes(Type::s8, 2 * k), back(Type::f32, 2 * k);
    reorder_params_t params = Between(source, codes, {2, k});
    params.quant_params.scale = {scales.data(), Type::f32, {2, groups}};
    params.dynamic_quant = true, params.group_size = 128;
    ASSERT_TRUE(Succeeds(reorder_direct(source.data(), codes.data(), params)));
    EXPECT_EQ(scales.values(), numbers);

    params.src_dtype = Type::s8, params.dst_dtype = Type::f32, params.dynamic_quant = false;
    ASSERT_TRUE(Succeeds(reorder_direct(codes.data(), back.data(), params)));
    EXPECT_EQ(back.values(), source.values());

    Buffer found(Type::f32, 2 * groups);
    ASSERT_TRUE(Succeeds(group_dynamic_quant({source.data()}, {2}, {k}, {}, {codes.data()}, {},
                                             {found.data()}, {Type::f32, Type::s8, Type::f32, 0, 0, 128})));
    EXPECT_EQ(found.values(), numbers);
  }
}

TEST(Prepacking, ServesMatmulFromEitherApiAndCanBeUndone) {
  constexpr int kK = 64, kN = 70;
  const std::pair<Type, Type> types[] = {{Type::f32, Type::f32}, {Type::bf16, Type::bf16},
                                         {Type::f16, Type::f16}, {Type::u8, Type::s8},
                                         {Type::bf16, Type::s4}, {Type::bf16, Type::u4}};
  for (const auto& [src, wei] : types) {
    for (const bool is_transposed : {false, true}) {
      SCOPED_TRACE(common::dtype_info(wei));
      DirectMatmul call(5, kK, kN, src, wei);
      if (is_transposed) call.TransposeB();
      const Buffer scale(Type::f32, Tabulate(2, kN, [](int i, int j) { return 1 + (i + j) % 2; }));
      if (!call.b.has_floats()) call.params.quant_params.wei_scale = {scale.data(), Type::f32, {2, kN}};
      const Doubles expected = Product(5, kK, kN, call.A(), [&](int i, int j) {
        return call.B()(i, j) * (call.b.has_floats() ? 1 : scale[i / 32 * kN + j]);
      });

      reorder_params_t params;
      params.is_prepack = true;
      params.prepack = {matmul_algo_t::aocl_dlp_blocked, wei, src, kK, kN, call.ldb, is_transposed, 32};
      const size_t bytes = weight_prepack_size(params);
      EXPECT_TRUE(bytes >= call.b.bytes() && bytes % 64 == 0 && params.prepack.cached_size == bytes) << bytes;
      std::vector<uint8_t> unaligned(bytes + 1);
      ASSERT_TRUE(Succeeds(reorder_direct(call.b.data(), &unaligned[1], params)));

      const std::string order = is_transposed ? "ba" : "ab";
      auto packer =
          reorder_operator_t()
              .set_context(reorder_context_t().set_algo_format("aocl").set_source_dtype(src).create())
              .create();
      packer.set_input("reorder_input", call.b.borrow({kK, kN}).set_order(order).create());
      ASSERT_EQ(packer.get_reorder_size(), bytes);
      const tensor_t blocked = tensor_t()
                                   .set_size({kK, kN})
                                   .set_data_type(wei)
                                   .set_order(order)
                                   .set_layout(tensor_layout_t::blocked)
                                   .set_storage()
                                   .create();
      ASSERT_TRUE(Succeeds(packer.set_output("reorder_output", blocked).execute()));

      call.params.mem_format_b = 'r';
      for (const void* packed : {static_cast<const void*>(&unaligned[1]), blocked.get_raw_handle_const()}) {
        call.weights = packed;
        call.c = Buffer(Type::f32, 5 * kN);
        ASSERT_TRUE(Succeeds(call.Run()));
        EXPECT_TRUE(Near(call.c, expected));
      }

      Buffer plain(wei, kK * kN);
      packer.set_input("reorder_input", blocked)
          .set_output("reorder_output", plain.borrow({kK, kN}).set_order(order).create());
      EXPECT_EQ(packer.get_reorder_size(), plain.bytes());
      ASSERT_TRUE(Succeeds(packer.execute()));
      EXPECT_EQ(plain.values(), call.b.values());
    }
  }
}

TEST(ReorderOperator, PacksInPlaceIfThereIsRoom) {
  DirectMatmul call(3, 64, 128);
  const Doubles expected = call.PlainProduct();
  auto packer = reorder_operator_t().set_context(reorder_context_t().create()).create();
  EXPECT_TRUE(packer.get_reorder_size() == 0 && packer.get_reorder_isa_status() == status_t::op_bad_io);
  const size_t bytes =
      packer.set_input("reorder_input", call.b.borrow({64, 128}).create()).get_reorder_size();
  std::vector<uint8_t> memory(call.b.data(), call.b.data() + call.b.bytes());
  EXPECT_TRUE(Succeeds(packer.get_reorder_isa_status()));
  memory.resize(bytes);
  const auto over = [&](size_t room, tensor_layout_t layout) {
    return tensor_t().set_size({64, 128}).set_layout(layout).set_storage(memory.data(), room).create();
  };

  packer.set_input("reorder_input", over(bytes, tensor_layout_t::contiguous));
  EXPECT_TRUE(Fails(packer.set_output("reorder_output", over(bytes, tensor_layout_t::contiguous)).execute(),
                    "blocked", status_t::op_bad_io));
  ASSERT_TRUE(Succeeds(packer.set_output("reorder_output", over(bytes, tensor_layout_t::blocked)).execute()));
  call.weights = memory.data();
  call.params.mem_format_b = 'r';
  ASSERT_TRUE(Succeeds(call.Run()));
  EXPECT_TRUE(Near(call.c, expected));

  EXPECT_FALSE(reorder_context_t().set_algo_format("other").create().check());
  EXPECT_TRUE(Blames("other"));
}

}  // namespace
}  // namespace zendnnl::test
