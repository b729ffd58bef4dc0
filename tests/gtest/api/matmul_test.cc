// matmul_direct on floats.

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

using lowoha::matmul::matmul_direct;
using Kind = post_op_type_t;

TEST(MatmulDirect, TakesEveryFloatTypeLayoutAndTranspose) {
  const int m = 19, k = 37, n = 70;
  const std::pair<Type, Type> types[] = {{Type::f32, Type::f32},
                                         {Type::bf16, Type::f32},
                                         {Type::bf16, Type::bf16},
                                         {Type::f16, Type::f16},
                                         {Type::f16, Type::f32}};
  for (const auto& [src, dst] : types) {
    for (int choice = 0; choice < 16; ++choice) {
      SCOPED_TRACE(common::dtype_info(src) + " " + std::to_string(choice));
      DirectMatmul call(m, k, n);
      const bool by_columns = choice & 1;
      call.layout = by_columns ? 'c' : 'r';
      call.trans_a = choice & 2;
      call.trans_b = choice & 4;
      call.is_const = choice & 8;
      call.lda = 40, call.ldb = 71, call.ldc = 73;
      call.alpha = 0.5, call.beta = -2;
      call.a = Buffer::Random(1, src, 40 * 40);
      call.b = Buffer::Random(2, src, 71 * 71);
      call.c = Buffer::Random(3, dst, 73 * 73);
      call.bias = Buffer::Random(4, src, n);

      const Doubles product = Product(m, k, n, Stored(call.a, 40, call.trans_a != by_columns),
                                      Stored(call.b, 71, call.trans_b != by_columns));
      Doubles expected = call.c.values();
      for (int i = 0; i < m * n; ++i) {
        double& place = expected[by_columns ? i % n * 73 + i / n : i / n * 73 + i % n];
        place = 0.5 * product[i] - 2 * place + call.bias[i % n];
      }
      ASSERT_TRUE(Succeeds(call.Run()));
      EXPECT_TRUE(Near(call.c, expected));
    }
  }
}

TEST(MatmulDirect, AppliesEachFunction) {
  struct Case {
    Kind kind;
    float alpha, beta;
    double (*function)(double);
  };
  const Case cases[] = {
      {Kind::none, 0, 0, [](double x) { return x; }},
      {Kind::relu, 3, 0, [](double x) { return std::max(x, 0.0); }},
      {Kind::leaky_relu, 0, 0, [](double x) { return x > 0 ? x : 0.01 * x; }},
      {Kind::leaky_relu, 0.25, 0, [](double x) { return x > 0 ? x : x / 4; }},
      {Kind::elu, 0, 0, [](double x) { return x > 0 ? x : std::expm1(x); }},
      {Kind::gelu_tanh, 0, 0, GeluTanh},
      {Kind::gelu_erf, 0, 0, Gelu},
      {Kind::sigmoid, 0, 0, Sigmoid},
      {Kind::swish, 0, 0, [](double x) { return x * Sigmoid(x); }},
      {Kind::swish, 2, 0, [](double x) { return x * Sigmoid(2 * x); }},
      {Kind::tanh, 0, 0, [](double x) { return std::tanh(x); }},
      {Kind::square, 0, 0, [](double x) { return x * x; }},
      {Kind::abs, 0, 0, [](double x) { return std::abs(x); }},
      {Kind::sqrt, 0, 0, [](double x) { return std::sqrt(x); }},
      {Kind::exp, 0, 0, [](double x) { return std::exp(x); }},
      {Kind::log, 0, 0, [](double x) { return std::log(x); }},
      {Kind::clip, -0.5, 1, [](double x) { return std::clamp(x, -0.5, 1.0); }},
      {Kind::clip, 1, -0.5, [](double x) { return std::clamp(x, -0.5, 1.0); }},
      {Kind::mish, 0, 0, [](double x) { return x * std::tanh(std::log1p(std::exp(x))); }},
  };
  for (const auto& [kind, alpha, beta, function] : cases) {
    DirectMatmul call(5, 20, 33);
    call.params.postop_.push_back({kind, nullptr, Type::none, {}, alpha, beta});
    Doubles expected = call.PlainProduct();
    for (double& value : expected) value = function(value);
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, expected)) << static_cast<int>(kind);
  }
}

TEST(MatmulDirect, AppliesASoftmaxBetweenOtherPostOps) {
  DirectMatmul call(3, 8, 100);
  for (const Kind kind : {Kind::relu, Kind::softmax, Kind::sqrt})
    call.params.postop_.emplace_back().po_type = kind;
  const Doubles product = call.PlainProduct();
  const Element weight = [&](int row, int col) { return std::exp(std::max(product[row * 100 + col], 0.0)); };
  const Doubles totals = Product(3, 100, 1, weight, [](int, int) { return 1; });
  ASSERT_TRUE(Succeeds(call.Run()));
  EXPECT_TRUE(Near(
      call.c, Tabulate(3, 100, [&](int row, int col) { return std::sqrt(weight(row, col) / totals[row]); })));
}

TEST(MatmulDirect, CyclesThroughBatchesAndBroadcastsOperands) {
  const int m = 5, k = 9, n = 18;
  DirectMatmul call(m, k, n);
  call.batch = {4, 2, m * k + 3, SIZE_MAX, SIZE_MAX};
  call.a = Buffer::Random(1, Type::f32, 4 * (m * k + 3));
  call.b = Buffer::Random(2, Type::f32, 2 * k * n);
  call.c = Buffer(Type::f32, 4 * m * n);
  Buffer row = Buffer::Random(3, Type::bf16, n), wide = Buffer::Random(4, Type::f32, m * 20),
         each = Buffer::Random(5, Type::f32, 4 * m * n);
  call.params.postop_ = {{Kind::binary_add, row.data(), Type::bf16, {1, n}},
                         {Kind::binary_mul, wide.data(), Type::f32, {m, n}, 0, 0, 20},
                         {Kind::binary_add, each.data(), Type::f32, {4, m, n}}};
  Doubles expected;
  for (int item = 0; item < 4; ++item) {
    const Doubles product = Product(m, k, n, Stored(call.a, k, false, item * (m * k + 3)),
                                    Stored(call.b, n, false, item % 2 * k * n));
    for (int i = 0; i < m * n; ++i)
      expected.push_back((product[i] + row[i % n]) * wide[i / n * 20 + i % n] + each[item * m * n + i]);
  }
  ASSERT_TRUE(Succeeds(call.Run()));
  EXPECT_TRUE(Near(call.c, expected));
}

TEST(MatmulDirect, TakesOperandsWhoseDimsSplitOrJoinTheAxes) {
  // The output is 2 matrices, or one, of 6 x 4. The steps are those of the operand along its batch, rows and
  // columns.
  struct Case {
    int batch;
    std::vector<int64_t> dims;
    int steps[3];
  };
  const Case cases[] = {
      {1, {2, 3, 4}, {0, 4, 1}},     {1, {6, 1, 4}, {0, 4, 1}},    {1, {1, 1, 6, 4}, {0, 4, 1}},
      {1, {24}, {0, 4, 1}},          {1, {1, 24}, {0, 4, 1}},      {1, {1, 1, 1, 4}, {0, 0, 1}},
      {1, {2, 3, 1}, {0, 1, 0}},     {1, {1, 1, 1, 1}, {0, 0, 0}}, {1, {4}, {0, 0, 1}},
      {2, {1, 2, 6, 4}, {24, 4, 1}}, {2, {48}, {24, 4, 1}},        {2, {12, 4}, {24, 4, 1}},
      {2, {24}, {0, 4, 1}},          {2, {2, 1, 4}, {4, 0, 1}},    {2, {1, 2, 1, 4}, {4, 0, 1}},
      {2, {2, 1, 1}, {1, 0, 0}},
  };
  Buffer operand = Buffer::Random(3, Type::f32, 48);
  for (const auto& [batch, dims, steps] : cases) {
    SCOPED_TRACE(testing::PrintToString(dims));
    DirectMatmul call(6 * batch, 5, 4);
    Doubles expected = call.PlainProduct();
    for (int i = 0; i < batch * 24; ++i)
      expected[i] += operand[i / 24 * steps[0] + i / 4 % 6 * steps[1] + i % 4 * steps[2]];
    call.m = 6, call.batch.Batch_A = batch;
    call.params.postop_ = {{Kind::binary_add, operand.data(), Type::f32, dims}};
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, expected));
  }

  // It has as many elements as the output, but is its transpose.
  DirectMatmul call(6, 5, 4);
  call.params.postop_ = {{Kind::binary_add, operand.data(), Type::f32, {4, 6}}};
  EXPECT_TRUE(Fails(call.Run(), "4x6"));
}

TEST(MatmulDirect, TakesFloatsWhoseTypeIsNotSetAsF32) {
  const bfloat16_t a = 2, b = 3;
  float bias = 4, gain = 5, c = 0;
  lowoha::matmul::matmul_params params;
  params.dtypes = {Type::bf16, Type::bf16, Type::f32};
  params.postop_ = {{Kind::binary_mul, &gain, Type::none, {1, 1}}};
  // Under float weights it means nothing.
  params.dynamic_quant = true;
  ASSERT_TRUE(Succeeds(
      matmul_direct('r', false, false, 1, 1, 1, 1, &a, 1, &b, 1, &bias, 0, &c, 1, true, {}, params)));
  EXPECT_EQ(c, 50);
}

TEST(MatmulDirect, TakesEveryAlgorithmAsAHint) {
  for (int id = -1; id < static_cast<int>(matmul_algo_t::algo_count); ++id) {
    DirectMatmul call(130, 200, 150);
    call.params.lowoha_algo = static_cast<matmul_algo_t>(id);
    call.params.num_threads = (id + 1) % 4;
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, call.PlainProduct(), 0));
  }
}

TEST(MatmulDirect, RefusesBadArgumentsAndLeavesTheOutput) {
  using Change = void (*)(DirectMatmul&);
  const std::pair<const char*, Change> cases[] = {
      {"-1", [](DirectMatmul& call) { call.m = -1; }},
      {"-2", [](DirectMatmul& call) { call.n = -2; }},
      {"-3", [](DirectMatmul& call) { call.k = -3; }},
      {"-4", [](DirectMatmul& call) { call.lda = -4; }},
      {"-5", [](DirectMatmul& call) { call.batch.Batch_B = -5; }},
      {"-6", [](DirectMatmul& call) { call.params.num_threads = -6; }},
      {"invalid c", [](DirectMatmul& call) { call.ldc = 3; }},
      {"batch", [](DirectMatmul& call) { call.batch = {2, 3, 0, 0, SIZE_MAX}, call.m = 1; }},
      {"layout", [](DirectMatmul& call) { call.layout = 'x'; }},
      {"mem_format_a", [](DirectMatmul& call) { call.params.mem_format_a = 'r'; }},
      {"mem_format_b", [](DirectMatmul& call) { call.params.mem_format_b = '?'; }},
      {"pack_format_b", [](DirectMatmul& call) { call.params.packing.pack_format_b = 1; }},
      {"weight_cache_type", [](DirectMatmul& call) { call.params.weight_cache_type = 3; }},
      {"lowoha_algo", [](DirectMatmul& call) { call.params.lowoha_algo = kUnknown<matmul_algo_t>; }},
      {"post-op", [](DirectMatmul& call) { call.params.postop_.emplace_back().po_type = kUnknown<Kind>; }},
      {"NULL",
       [](DirectMatmul& call) {
         call.params.postop_.push_back({Kind::binary_add, nullptr, Type::f32, {4, 6}});
       }},
      {"3x6",
       [](DirectMatmul& call) {
         call.params.postop_.push_back({Kind::binary_add, call.b.data(), Type::f32, {3, 6}});
       }},
  };
  for (const auto& [cause, change] : cases) {
    DirectMatmul call(4, 5, 6);
    change(call);
    EXPECT_TRUE(Fails(call.Run(), cause)) << cause;
    EXPECT_TRUE(Near(call.c, Doubles(24, NAN))) << cause;
  }

  DirectMatmul call(4, 5, 6);
  call.params.postop_.emplace_back().po_type = Kind::pooling;
  EXPECT_TRUE(Fails(call.Run(), "pooling", status_t::unimplemented));
}

TEST(MatmulDirect, RefusesNullPointersAndUnknownTypes) {
  float a = 1, b = 2, c = 0;
  lowoha::matmul::matmul_params params;
  const auto run = [&](const void* src, const void* weight, void* dst) {
    return matmul_direct('r', false, false, 1, 1, 1, 1, src, 1, weight, 1, nullptr, 0, dst, 1, false, {},
                         params);
  };
  EXPECT_TRUE(Fails(run(&a, &b, &c), "type"));
  params.dtypes = {Type::f32, kUnknown<Type>, Type::f32};
  EXPECT_TRUE(Fails(run(&a, &b, &c), "99"));
  params.dtypes.wei = Type::f32;
  EXPECT_TRUE(Fails(run(nullptr, &b, &c), "NULL"));
  EXPECT_TRUE(Fails(run(&a, nullptr, &c), "NULL"));
  EXPECT_TRUE(Fails(run(&a, &b, nullptr), "NULL"));
  EXPECT_TRUE(Fails(run(&a, &b, &a), "overlap"));
  EXPECT_TRUE(Succeeds(run(&a, &b, &c)));
  EXPECT_EQ(c, 2);
}

}  // namespace
}  // namespace zendnnl::test
