// Norms and softmax in the direct API.

#include "tests/gtest/api/support.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using namespace lowoha::normalization;
using namespace lowoha::softmax;

constexpr int kRows = 6, kSize = 37;

norm_params Norm(norm_type_t kind, Type type) {
  norm_params params;
  params.norm_type = kind, params.batch = kRows, params.norm_size = kSize,
  params.src_dt = params.dst_dt = type;
  return params;
}

TEST(NormalizationDirect, NormalisesRowsAlsoInPlace) {
  for (const auto kind : {norm_type_t::LAYER_NORM, norm_type_t::RMS_NORM, norm_type_t::FUSED_ADD_RMS_NORM}) {
    for (int choice = 0; choice < 4; ++choice) {
      SCOPED_TRACE(choice);
      const auto type = static_cast<Type>(1 + choice % 3);
      const bool is_layer = kind == norm_type_t::LAYER_NORM, adds = kind == norm_type_t::FUSED_ADD_RMS_NORM;
      Buffer input = Buffer::Random(1, type, kRows * kSize),
             residual = Buffer::Random(2, type, kRows * kSize), apart(type, kRows * kSize);
      Buffer& output = choice & 1 ? input : apart;
      const Buffer gamma = Buffer::Random(3, Type::bf16, kSize), beta = Buffer::Random(4, Type::f32, kSize);
      norm_params params = Norm(kind, type);
      params.use_scale = params.use_shift = choice & 2;
      params.gamma_dt = Type::bf16, params.epsilon = 0.01f;

      const Doubles x =
          Tabulate(1, kRows * kSize, [&](int, int i) { return input[i] + (adds ? residual[i] : 0); });
      Doubles expected = Values(Normalize(x, kSize, is_layer, 0.01));
      for (size_t i = 0; params.use_scale && i < x.size(); ++i)
        expected[i] = gamma[i % kSize] * expected[i] + (is_layer ? beta[i % kSize] : 0);
      ASSERT_TRUE(Succeeds(normalization_direct(input.data(), output.data(), gamma.data(), beta.data(),
                                                nullptr, nullptr, residual.data(), params)));
      EXPECT_TRUE(Near(output, expected));
      EXPECT_EQ(residual.values() == x, adds);
    }
  }
}

TEST(NormalizationDirect, UsesEachChannelsStatistics) {
  const Buffer input = Buffer::Random(1, Type::f32, kRows * 2 * kSize), mean(Type::f32, {0.5, -1}),
               variance(Type::f32, {3, 15}), gamma(Type::f32, {2, 3}), beta(Type::f32, {7, 9});
  Buffer output(Type::f32, input.size());
  norm_params params = Norm(norm_type_t::BATCH_NORM, Type::f32);
  params.num_channels = 2, params.epsilon = 1, params.use_scale = params.use_shift = true;
  ASSERT_TRUE(Succeeds(normalization_direct(input.data(), output.data(), gamma.data(), beta.data(),
                                            mean.data(), variance.data(), nullptr, params)));
  EXPECT_TRUE(Near(output, Tabulate(2 * kRows, kSize, [&](int line, int i) {
                     const double x = input[line * kSize + i];
                     return line % 2 ? 3 * (x + 1) / 4 + 9 : 2 * (x - 0.5) / 2 + 7;
                   })));
}

TEST(NormalizationDirect, RefusesBadArguments) {
  Buffer data(Type::f32, kRows * kSize);
  const auto run = [&](void (*change)(norm_params&), bool has_input = true) {
    norm_params params = Norm(norm_type_t::RMS_NORM, Type::f32);
    return change(params), normalization_direct(has_input ? data.data() : nullptr, data.data(), nullptr,
                                                nullptr, nullptr, nullptr, nullptr, params);
  };
  EXPECT_TRUE(Fails(run([](norm_params&) {}, false), "input"));
  EXPECT_TRUE(Fails(run([](norm_params& params) { params.use_scale = true; }), "scale"));
  EXPECT_TRUE(Fails(run([](norm_params& params) { params.norm_type = norm_type_t::FUSED_ADD_RMS_NORM; }),
                    "residual"));
  EXPECT_TRUE(Fails(
      run([](norm_params& params) { params.norm_type = norm_type_t::BATCH_NORM, params.num_channels = 1; }),
      "mean"));
  EXPECT_TRUE(Fails(run([](norm_params& params) { params.norm_type = norm_type_t::NONE; }), "norm_type"));
  EXPECT_TRUE(Fails(run([](norm_params& params) { params.algorithm = kUnknown<norm_algo_t>; }), "algorithm"));
  EXPECT_TRUE(Fails(run([](norm_params& params) { params.batch = -3; }), "-3"));
  EXPECT_TRUE(Fails(run([](norm_params& params) { params.epsilon = 0; }), "epsilon"));
}

TEST(SoftmaxDirect, RunsAlongAnyAxis) {
  const uint64_t shape[] = {3, 5, 18};
  const int strides[] = {90, 18, 1};
  for (int choice = 0; choice < 6; ++choice) {
    SCOPED_TRACE(choice);
    const int axis = choice - 3, along = (axis + 3) % 3, length = shape[along], step = strides[along];
    const Buffer input = Buffer::Random(1, static_cast<Type>(1 + choice % 3), 270);
    Buffer output(input.type(), 270);
    softmax_params params;
    params.src_dt = params.dst_dt = input.type(), params.log_softmax = choice & 1,
    params.softmin = choice & 2;
    ASSERT_TRUE(Succeeds(setup_softmax_shape(params, shape, 3, axis)));
    EXPECT_TRUE(params.axis_dim == shape[along] && params.batch * params.axis_dim == 270 &&
                params.ndims == 3);
    ASSERT_TRUE(Succeeds(softmax_direct(input.data(), output.data(), params)));
    EXPECT_TRUE(
        Near(output, Values(SharesAlong(input.values(), length, step, params.log_softmax, params.softmin))));
  }
}

TEST(SoftmaxDirect, NeedsNoShapeForRowsAndRefusesBadArguments) {
  Buffer data(Type::f32, {-1000, -1001, -1002});
  softmax_params params;
  params.axis_dim = 3, params.src_dt = params.dst_dt = Type::f32;
  ASSERT_TRUE(Succeeds(softmax_direct(data.data(), data.data(), params)));
  EXPECT_TRUE(Near(data, {0.665241, 0.244728, 0.0900306}));

  EXPECT_TRUE(Fails(softmax_direct(nullptr, data.data(), params), "NULL"));
  const auto run = [&](void (*change)(softmax_params&)) {
    softmax_params changed = params;
    return change(changed), softmax_direct(data.data(), data.data(), changed);
  };
  EXPECT_TRUE(Fails(run([](softmax_params& changed) { changed.axis = 2; }), "axis"));
  EXPECT_TRUE(Fails(run([](softmax_params& changed) { changed.ndims = 6; }), "ndims"));
  EXPECT_TRUE(Fails(run([](softmax_params& changed) { changed.batch = -4; }), "-4"));
  EXPECT_TRUE(
      Fails(run([](softmax_params& changed) { changed.algorithm = kUnknown<softmax_algo_t>; }), "algorithm"));
  const uint64_t shape[] = {3};
  EXPECT_TRUE(Fails(setup_softmax_shape(params, nullptr, 1, 0), "shape"));
  EXPECT_TRUE(Fails(setup_softmax_shape(params, shape, -1, 0), "ndims"));
  EXPECT_TRUE(Fails(setup_softmax_shape(params, shape, 1, 1), "axis"));
}

}  // namespace
}  // namespace zendnnl::test
