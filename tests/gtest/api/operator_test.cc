// Contexts and operators of the object API, with its matmul and its compare.

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

constexpr int kM = 6, kK = 32, kN = 20;

status_t Multiply(matmul_context_t context, const tensor_t& input, const tensor_t& output) {
  return matmul_operator_t()
      .set_context(context.create())
      .create()
      .set_input("matmul_input", input)
      .set_output("matmul_output", output)
      .execute();
}

TEST(Context, KeepsItsSettingsAndNumbersItsOperands) {
  Buffer weights(Type::f32, 4);
  post_op_t first{binary_add_params_t{}}, second{post_op_type_t::binary_add};
  auto context = matmul_context_t().set_alpha(2).set_beta(3).set_core_count(1).set_core_binding({0, 1});
  context.set_post_op(first).set_post_op(post_op_t{binary_mul_params_t{}}).set_post_op(second);
  EXPECT_TRUE(Fails(context.create().get_last_status(), "weights"));
  ASSERT_TRUE(context.set_param("weights", weights.borrow({2, 2}).set_name("w").create()).create().check());

  EXPECT_TRUE(context.get_alpha() == 2 && context.get_beta() == 3 && context.get_hash() != 0);
  EXPECT_TRUE(context.get_core_count() == 2 && context.get_core_binding().size() == 2);
  EXPECT_TRUE(context.get_param("weights")->get_name() == "w" && !context.get_param("bias"));
  EXPECT_EQ(context.get_post_op_count(), 3u);
  EXPECT_EQ(context.get_post_op(0).binary_add_params.tensor_name, "binary_add_tensor_0");
  EXPECT_EQ(context.get_post_op(1).binary_mul_params.tensor_name, "binary_mul_tensor_0");
  EXPECT_EQ(second.binary_add_params.tensor_name, "binary_add_tensor_1");
  EXPECT_EQ(second.post_op_info(second), "binary_add");
  EXPECT_THROW(context.get_post_op(3), exception_t);
}

TEST(Context, TakesChangesOnceCreated) {
  Buffer input(Type::f32, Doubles{1}), first(Type::f32, {1, -2}), second(Type::f32, {3, -4}),
      output(Type::f32, 2);
  auto context = matmul_context_t().set_param("weights", first.borrow({1, 2}).create()).create();
  const auto result = [&](matmul_operator_t linear) {
    linear.set_input("matmul_input", input.borrow({1, 1}).create());
    return Succeeds(linear.set_output("matmul_output", output.borrow({1, 2}).create()).execute())
               ? output.values()
               : Doubles();
  };
  const auto with = [](const matmul_context_t& given) {
    return matmul_operator_t().set_context(given).create();
  };
  const matmul_operator_t earlier = with(context);

  EXPECT_EQ(result(with(context.set_param("weights", second.borrow({1, 2}).create()).create())),
            (Doubles{3, -4}));
  const matmul_context_t unscaled = context;
  EXPECT_EQ(result(with(context.set_alpha(10).create())), (Doubles{30, -40}));
  EXPECT_TRUE(context != unscaled && matmul_context_t(context).set_alpha(1) == unscaled);
  EXPECT_EQ(result(with(context.set_post_op(post_op_t(post_op_type_t::relu)))), (Doubles{30, 0}));
  EXPECT_EQ(result(matmul_operator_t(earlier).set_context(context).create()), (Doubles{30, 0}));
  EXPECT_EQ(result(earlier), (Doubles{1, -2}));

  // A change is checked, even if the context is not created again.
  EXPECT_TRUE(
      Fails(with(context.set_param("bias", tensor_t())).get_last_status(), "bias", status_t::op_bad_context));
  EXPECT_FALSE(context.create().check());
}

TEST(Context, OfEveryKindTakesChangesOnceCreated) {
  const tensor_t any = tensor_t().set_size({1, 1}).set_storage().create();
  const auto bags = embag_context_t().set_param("table", any).create();
  EXPECT_EQ(embag_context_t(bags).set_algo(embag_algo_t::max).create().get_algo(), embag_algo_t::max);
  EXPECT_TRUE(embag_context_t(bags).set_padding_index(0) != bags);
  EXPECT_EQ(compare_context_t().create().set_tolerance(2).create().get_tolerance(), 2);
  EXPECT_FALSE(reorder_context_t().create().set_algo_format("other").create().check());
  auto attention =
      sdpa_encoder_context_t().set_param("query", any).set_param("key", any).set_param("value", any);
  EXPECT_TRUE(attention.create().set_is_causal(true).create().get_is_causal());
}

TEST(Operator, IsOneWithItsCopies) {
  DirectMatmul data(kM, kK, kN);
  auto linear =
      matmul_operator_t()
          .set_context(matmul_context_t().set_param("weights", data.b.borrow({kK, kN}).create()).create())
          .create();
  EXPECT_TRUE(linear.is_unnamed_object());
  matmul_operator_t(linear).set_input("matmul_input", data.a.borrow({kM, kK}).create());
  ASSERT_TRUE(Succeeds(linear.set_output("matmul_output", data.c.borrow({kM, kN}).create()).execute()));
  EXPECT_TRUE(Near(data.c, data.PlainProduct()));
}

TEST(Operator, KeepsItsSettingsAndReportsMisuse) {
  DirectMatmul data(kM, kK, kN);
  auto linear = matmul_operator_t().set_name("linear");
  EXPECT_TRUE(linear.create().is_bad_object());
  EXPECT_TRUE(Fails(linear.execute(), "linear", status_t::op_bad_context));

  const auto context = matmul_context_t().set_param("weights", data.b.borrow({kK, kN}).create()).create();
  ASSERT_FALSE(linear.set_context(context).create().is_bad_object());
  EXPECT_TRUE(linear.get_name() == "linear" && linear.get_context().get_hash() == context.get_hash() &&
              linear.get_hash() != 0);
  EXPECT_TRUE(Fails(linear.execute(), "matmul_input", status_t::op_bad_io));
  EXPECT_TRUE(Fails(linear.set_input("matmul_input", data.a.borrow({kM, kK})).execute(), "created",
                    status_t::op_bad_io));
  linear.set_input("matmul_input", data.a.borrow({kM, kK}).create());
  EXPECT_TRUE(
      Fails(linear.set_output("matmul_output", data.c.borrow({kM, kN}).set_const(true).create()).execute(),
            "const", status_t::op_bad_io));
  EXPECT_TRUE(Fails(linear.set_output("matmul_output", data.c.borrow({kN, kM}).create()).execute(), "20x6"));
  linear.set_output("matmul_output", data.c.borrow({kM, kN}).create());
  EXPECT_TRUE(linear.get_input("matmul_input") && linear.get_output("matmul_output") &&
              !linear.get_input("other"));
  EXPECT_TRUE(Fails(linear.set_forced_kernel("other").execute(), "other", status_t::op_bad_forced_kernel));

  EXPECT_FALSE(linear.set_validation(false).cache(false).get_validation());
  for (const char* kernel : {"aocl_dlp", "aocl_dlp_blocked", "onednn", "onednn_blocked", "reference"}) {
    data.c.Set(0, NAN);
    ASSERT_TRUE(Succeeds(linear.set_forced_kernel(kernel).execute()));
    EXPECT_EQ(linear.get_forced_kernel(), kernel);
    EXPECT_TRUE(Near(data.c, data.PlainProduct()));
  }
}

TEST(MatmulOperator, AppliesItsPostOpsWithTheirParameters) {
  DirectMatmul data(kM, kK, kN, Type::bf16, Type::bf16);
  data.TransposeB();
  data.c = Buffer::Random(3, Type::f32, kM * kN);
  Buffer bias = Buffer::Random(4, Type::f32, kN), added = Buffer::Random(5, Type::bf16, kM * kN),
         gain = Buffer::Random(6, Type::f32, kN);
  auto context = matmul_context_t()
                     .set_param("weights", data.b.borrow({kK, kN}).set_order("ba").create())
                     .set_param("bias", bias.borrow({1, kN}).create())
                     .set_alpha(0.5)
                     .set_beta(2);
  for (const post_op_t& post_op :
       {post_op_t(leaky_relu_params_t{0.5}), post_op_t(binary_add_params_t{-2}), post_op_t(elu_params_t{3}),
        post_op_t(swish_params_t{0.25}), post_op_t(clip_params_t{-0.25, 1}),
        post_op_t(post_op_type_t::binary_mul), post_op_t(post_op_type_t::clip)}) {
    context.set_post_op(post_op);
  }
  Doubles expected = data.PlainProduct();
  for (int i = 0; i < kM * kN; ++i) {
    double x = expected[i] / 2 + 2 * data.c[i] + bias[i % kN];
    x = std::max(x, x / 2) - 2 * added[i];
    x = x > 0 ? x : 3 * std::expm1(x);
    expected[i] = std::clamp(std::clamp(x * Sigmoid(x / 4), -0.25, 1.0) * gain[i % kN], -0.5, 0.5);
  }

  auto linear = matmul_operator_t().set_context(context.create()).create();
  linear.set_input("matmul_input", data.a.borrow({kM, kK}).create())
      .set_output("matmul_output", data.c.borrow({kM, kN}).create());
  EXPECT_TRUE(Fails(linear.execute(), "binary_add_tensor_0", status_t::op_bad_io));
  linear.set_input("binary_add_tensor_0", added.borrow({kM, kN}).create())
      .set_input("binary_mul_tensor_0", gain.borrow({kM, kN}).set_stride({0, 1}).create());
  ASSERT_TRUE(Succeeds(linear.execute()));
  EXPECT_TRUE(Near(data.c, expected));
}

TEST(MatmulOperator, MultipliesABatchByOneMatrix) {
  DirectMatmul data(2 * kM, kK, kN);
  const auto context = matmul_context_t().set_param("weights", data.b.borrow({kK, kN}).create());
  ASSERT_TRUE(
      Succeeds(Multiply(context, data.a.borrow({2, kM, kK}).create(), data.c.borrow({2, kM, kN}).create())));
  EXPECT_TRUE(Near(data.c, data.PlainProduct()));
}

TEST(MatmulOperator, TakesAGroupSizeThatDoesNotDivideK) {
  for (const int depth : ShortGroups::kDepths) {
    ShortGroups data(depth);
    const uint64_t m = data.m, k = data.k, n = data.n, groups = data.groups;
    const tensor_t weights =
        data.b.borrow({k, n}).set_quant_scale(data.scales.borrow({groups, n}).create()).create();
    const auto context = matmul_context_t().set_param("weights", weights).set_group_size(ShortGroups::kSize);
    EXPECT_EQ(context.get_group_size(), ShortGroups::kSize);
    ASSERT_TRUE(Succeeds(Multiply(context, data.a.borrow({m, k}).create(), data.c.borrow({m, n}).create())));
    EXPECT_TRUE(Near(data.c, data.Expected(), 0));
  }
}

TEST(MatmulOperator, TakesFactorsWithAnyStrides) {
  const std::vector<uint64_t> strides[] = {{0, 1}, {1, 0}, {0, 0}, {2, 64}};
  for (const Type type : {Type::f32, Type::s4}) {
    for (const auto& stride : strides) {
      Buffer a = Buffer::Random(1, Type::f32, 64 * kK), b = Buffer::Random(2, type, 64 * kK),
             bias(Type::f32, Doubles{3}), scale(Type::f32, Doubles{0.5}), output(Type::f32, kM * kN);
      tensor_t weights = b.borrow({kK, kN}).set_stride(stride);
      if (type == Type::s4) weights.set_quant_scale(scale.borrow({1, 1}).create());
      const auto context = matmul_context_t()
                               .set_param("weights", weights.create())
                               .set_param("bias", bias.borrow({1, kN}).set_stride({0, 0}).create());
      ASSERT_TRUE(Succeeds(Multiply(context, a.borrow({kM, kK}).set_stride(stride).create(),
                                    output.borrow({kM, kN}).create())));
      const auto element = [&](const Buffer& of) -> Element {
        return [&](int i, int j) { return of[i * stride[0] + j * stride[1]]; };
      };
      Doubles expected = Product(kM, kK, kN, element(a), element(b));
      for (double& value : expected) value = value * (type == Type::s4 ? 0.5 : 1) + 3;
      EXPECT_TRUE(Near(output, expected)) << stride[0] << ", " << stride[1];
    }
  }
}

TEST(MatmulOperator, TakesABatchWhoseItemsInterleave) {
  Buffer a = Buffer::Random(1, Type::f32, 2 * kM * kK), b = Buffer::Random(2, Type::f32, kK * kN),
         output(Type::f32, 2 * kM * kN);
  ASSERT_TRUE(Succeeds(Multiply(matmul_context_t().set_param("weights", b.borrow({kK, kN}).create()),
                                a.borrow({2, kM, kK}).set_order("cab").create(),
                                output.borrow({2, kM, kN}).create())));
  const Element input = [&](int row, int col) { return a[(row % kM * kK + col) * 2 + row / kM]; };
  EXPECT_TRUE(Near(output, Product(2 * kM, kK, kN, input, Stored(b, kN))));
}

TEST(MatmulOperator, NeverReadsThePaddingOfScales) {
  DirectMatmul data(kM, kK, kN, Type::s8, Type::s8);
  Buffer scales(Type::f32, Tabulate(kM, 2, [](int row, int col) { return col ? NAN : 1 << row; }));
  const tensor_t input = data.a.borrow({kM, kK})
                             .set_quant_scale(scales.borrow({kM, 1}).set_aligned_size({kM, 2}).create())
                             .create();
  ASSERT_TRUE(Succeeds(Multiply(matmul_context_t().set_param("weights", data.b.borrow({kK, kN}).create()),
                                input, data.c.borrow({kM, kN}).create())));
  EXPECT_TRUE(
      Near(data.c, Product(kM, kK, kN, [&](int i, int j) { return data.A()(i, j) * (1 << i); }, data.B())));
}

TEST(MatmulOperator, TakesItsQuantisationFromPlainAndBlockedTensors) {
  DirectMatmul data(kM, kK, kN, Type::u8, Type::s8);
  Buffer scale(Type::f32, Doubles{0.25}), zero(Type::s32, Doubles{128}),
      scales = Buffer::Random(3, Type::f32, kN);
  const tensor_t input = data.a.borrow({kM, kK})
                             .set_quant_scale(scale.borrow({1, 1}).create())
                             .set_quant_zero_point(zero.borrow({1, 1}).create())
                             .create();
  const tensor_t plain = data.b.borrow({kK, kN}).set_quant_scale(scales.borrow({1, kN}).create()).create();
  const tensor_t blocked = tensor_t()
                               .set_size({kK, kN})
                               .set_data_type(Type::s8)
                               .set_layout(tensor_layout_t::blocked)
                               .set_quant_scale(scales.borrow({1, kN}).create())
                               .set_storage()
                               .create();
  ASSERT_TRUE(Succeeds(reorder_operator_t()
                           .set_context(reorder_context_t().set_source_dtype(Type::u8).create())
                           .create()
                           .set_input("reorder_input", plain)
                           .set_output("reorder_output", blocked)
                           .execute()));

  for (const tensor_t& weights : {plain, blocked}) {
    Buffer output(Type::f32, kM * kN);
    ASSERT_TRUE(Succeeds(
        Multiply(matmul_context_t().set_param("weights", weights), input, output.borrow({kM, kN}).create())));
    EXPECT_TRUE(Near(output, Product(
                                 kM, kK, kN, [&](int i, int j) { return (data.A()(i, j) - 128) / 4; },
                                 [&](int i, int j) { return data.B()(i, j) * scales[j]; })));
  }
}

TEST(CompareOperator, GivesDifferencesAndStatistics) {
  Buffer expected(Type::f32, {1, 2, 0, -4}), actual(Type::f32, {1.25, 2.5, 0.25, -7}),
      differences(Type::f32, 4);
  auto compare = compare_operator_t().set_context(compare_context_t().set_tolerance(0.5).create()).create();
  compare.set_input("expected_tensor", expected.borrow({2, 2}).create())
      .set_input("test_tensor", actual.borrow({2, 2}).create());
  ASSERT_TRUE(Succeeds(compare.set_output("diff_tensor", differences.borrow({2, 2}).create()).execute()));
  EXPECT_TRUE(Near(differences, {0.25, 0.5, 0.25, 3}));
  const auto [match, most, mean, least, relative, absolute] = compare.get_compare_stats();
  EXPECT_EQ((Doubles{match, most, mean, least, relative, absolute}), (Doubles{75, 3, 1, 0.25, 0.3125, 1}));
  EXPECT_EQ(compare.get_context().get_compare_stats()->max_deviation, 3);

  actual.Set(1, NAN);
  EXPECT_TRUE(Fails(compare.execute(), "NaN"));
  EXPECT_TRUE(Fails(compare_context_t().set_tolerance(-1).create().get_last_status(), "tolerance"));
}

}  // namespace
}  // namespace zendnnl::test
