// Convolution and pooling.

#include "tests/gtest/api/support.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using namespace lowoha::conv;
using namespace lowoha::pooling;

// Two images of 7 x 9 x 6, a window of 3 x 2, and 12 outputs.
struct Convolution {
  explicit Convolution(Type type = Type::f32, int groups = 1)
      : input(Buffer::Random(1, type, 2 * 7 * 9 * 6)),
        filter(Buffer::Random(2, type, 3 * 2 * 6 * 12 / groups)),
        output(type, 2 * 4 * 9 * 12) {
    params.dims = {2, 7, 9, 6, 3, 2, 12, 4, 9};
    params.dtypes = {type, type, Type::f32, type};
    params.stride_h = 2, params.dilation_w = 2, params.pad_top = 2, params.pad_right = 2;
    params.depthwise = {static_cast<uint32_t>(groups), groups == 6, groups == 6 ? 2u : 1u};
  }

  Doubles Expected() const {
    const int groups = params.depthwise.groups, ins = 6 / groups, outs = 12 / groups;
    // Unless the filter is depthwise, ZenDNN has one group's weights after another's.
    const Element weight = [&](int row, int out) {
      return filter[params.depthwise.is_depthwise ? row * 12 + out
                                                  : (out / outs * 6 * ins + row) * outs + out % outs];
    };
    const Windows windows{2, {7, 9}, {3, 2}, {2, 1}, {1, 2}, {2, 0, 0, 2}};
    Doubles sums = Values(Convolve(windows, groups, ins, outs, Stored(input, 6), weight));
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += bias[i % 12];
    return sums;
  }

  status_t Run(bool is_const = true) {
    return conv_direct(input.data(), filter.data(), bias.data(), output.data(), is_const, params);
  }

  Buffer input, filter, output, bias = Buffer::Random(3, Type::f32, 12);
  conv_params params;
};

TEST(ConvDirect, TakesPlainGroupedAndDepthwiseFilters) {
  for (const Type type : {Type::f32, Type::bf16}) {
    for (const int groups : {1, 3, 6}) {
      for (const bool is_const : {false, true}) {
        Convolution conv(type, groups);
        ASSERT_TRUE(Succeeds(conv.Run(is_const)));
        EXPECT_TRUE(Near(conv.output, conv.Expected())) << groups;
      }
    }
  }
}

TEST(ConvDirect, AppliesPostOps) {
  Convolution conv;
  Buffer residual = Buffer::Random(4, Type::f32, conv.output.size()),
         gain = Buffer::Random(5, Type::bf16, 12);
  conv.params.postop_ = {{post_op_type_t::binary_add, residual.data(), Type::f32, {2, 4, 9, 12}},
                         {post_op_type_t::clip, nullptr, Type::none, {}, 0, 1.5},
                         {post_op_type_t::binary_mul, gain.data(), Type::bf16, {1, 1, 1, 12}}};
  Doubles expected = conv.Expected();
  for (size_t i = 0; i < expected.size(); ++i)
    expected[i] = std::clamp(expected[i] + residual[i], 0.0, 1.5) * gain[i % 12];
  ASSERT_TRUE(Succeeds(conv.Run()));
  EXPECT_TRUE(Near(conv.output, expected));
}

TEST(ConvDirect, GivesTheInputsTypeToWhatHasNone) {
  Convolution conv(Type::bf16);
  conv.bias = Buffer::Random(3, Type::bf16, 12);
  conv.params.dtypes = {Type::bf16};
  ASSERT_TRUE(Succeeds(conv.Run()));
  EXPECT_TRUE(Near(conv.output, conv.Expected()));
}

TEST(ConvDirect, NoticesAnotherFilterAtTheSameAddress) {
  Convolution conv;
  ASSERT_TRUE(Succeeds(conv.Run()));
  for (size_t i = 0; i < conv.filter.size(); ++i) conv.filter.Set(i, conv.filter[i] + 1);
  ASSERT_TRUE(Succeeds(conv.Run()));
  EXPECT_TRUE(Near(conv.output, conv.Expected()));
}

TEST(ConvDirect, RefusesBadArguments) {
  const auto run = [](void (*change)(conv_params&)) {
    Convolution conv;
    return change(conv.params), conv.Run();
  };
  EXPECT_TRUE(Fails(run([](conv_params& params) { params.dims.out_height = 3; }), "output"));
  EXPECT_TRUE(Fails(run([](conv_params& params) { params.dims.batch = -2; }), "-2"));
  EXPECT_TRUE(Fails(run([](conv_params& params) { params.stride_w = 0; }), "strides"));
  EXPECT_TRUE(Fails(run([](conv_params& params) { params.dilation_h = 0; }), "dilation"));
  EXPECT_TRUE(Fails(run([](conv_params& params) { params.depthwise.groups = 0; }), "groups"));
  EXPECT_TRUE(Fails(run([](conv_params& params) { params.depthwise.groups = 4; }), "channels"));
  EXPECT_TRUE(Fails(run([](conv_params& params) { params.algo = kUnknown<conv_algo_t>; }), "algo"));
  EXPECT_TRUE(Fails(run([](conv_params& params) { params.dtypes.filter = kUnknown<Type>; }), "99"));
  EXPECT_TRUE(Fails(run([](conv_params& params) { std::strcpy(params.data_format, "NCHW"); }), "NCHW",
                    status_t::unimplemented));
  Convolution conv;
  EXPECT_TRUE(Fails(conv_direct(conv.input.data(), nullptr, nullptr, conv.output.data(), true, conv.params),
                    "filter"));
}

TEST(CConv, RunsOnAPackedFilter) {
  Convolution conv;
  const zendnnl_tensor plain = conv.filter.view({3, 2, 6, 12});
  zendnnl_filter* filter = nullptr;
  ASSERT_TRUE(Succeeds(zendnnl_filter_create(nullptr, &plain, 0, &filter)));
  auto desc = Blank<zendnnl_conv_desc>();
  desc.input = conv.input.view({2, 7, 9, 6}), desc.output = conv.output.view({2, 4, 9, 12}),
  desc.bias = conv.bias.view({12});
  desc.packed_filter = filter;
  desc.strides[0] = desc.dilation[1] = desc.padding[0] = desc.padding[3] = 2;
  desc.strides[1] = desc.dilation[0] = 1;
  EXPECT_TRUE(Succeeds(zendnnl_conv(nullptr, &desc)));
  EXPECT_TRUE(Near(conv.output, conv.Expected()));
  zendnnl_filter_destroy(filter);
  EXPECT_TRUE(Fails(zendnnl_filter_create(nullptr, &plain, -1, &filter), "groups"));
}

TEST(ConvInC, TakesBytesWithScalesAndZeroPoints) {
  // Less its zero point the row is 1, 2, 3, and the padding after it is 0.
  const uint8_t input[] = {11, 12, 13};
  const int8_t weights[] = {2, -4};
  const float half = 0.5, four = 4;
  const int32_t ten = 10;
  const zendnnl_tensor zero_point = zendnnl_matrix(&ten, ZENDNNL_S32, 1, 1);
  const zendnnl_quantization of_input = {zendnnl_matrix(&four, ZENDNNL_F32, 1, 1), zero_point, {}};
  const zendnnl_quantization of_filter = {zendnnl_matrix(&half, ZENDNNL_F32, 1, 1), {}, {}};
  const zendnnl_quantization of_output = {{}, zero_point, {}};
  const auto row = [](const void* data, zendnnl_data_type type, int64_t width) {
    return zendnnl_tensor{data, type, 4, {1, width, 1, 1}, {width, 1, 1, 1}};
  };
  zendnnl_tensor plain = row(weights, ZENDNNL_S8, 2);
  zendnnl_filter* packed = nullptr;
  ASSERT_TRUE(Succeeds(zendnnl_filter_create_quantized(nullptr, &plain, &of_filter, 0, &packed)));
  for (const bool is_packed : {false, true}) {
    std::vector<int8_t> output(3);
    auto desc = Blank<zendnnl_conv_desc>();
    desc.input = row(input, ZENDNNL_U8, 3), desc.output = row(output.data(), ZENDNNL_S8, 3);
    desc.input.shape[1] = desc.output.shape[1] = 1, desc.input.shape[2] = desc.output.shape[2] = 3;
    desc.input_quantization = &of_input, desc.output_quantization = &of_output, desc.padding[3] = 1;
    if (is_packed) {
      desc.packed_filter = packed;
    } else {
      desc.filter = plain, desc.filter_quantization = &of_filter;
    }
    EXPECT_TRUE(Succeeds(zendnnl_conv(nullptr, &desc)));
    EXPECT_EQ(output, (std::vector<int8_t>{-2, -6, 22}));
    desc.filter_quantization = &of_filter;
    if (is_packed) {
      EXPECT_TRUE(Fails(zendnnl_conv(nullptr, &desc), "filter_quantization"));
    }
  }
  zendnnl_filter_destroy(packed);
}

TEST(PoolingDirect, TakesTheGreatestOrEitherMean) {
  const Buffer input(Type::bf16, {-1, -2, -3, -4, -5, -6});
  Buffer output(Type::bf16, 2);
  pool_params params;
  params.dims = {1, 2, 3, 1, 2, 2, 1, 2};
  params.dtypes = {Type::bf16, Type::bf16};
  params.stride_w = 2, params.pad_left = 1;
  const auto pooled = [&] {
    return Succeeds(pooling_direct(input.data(), output.data(), params)) ? output.values() : Doubles();
  };
  EXPECT_EQ(pooled(), (Doubles{-1, -2}));
  params.is_max_pooling = false;
  EXPECT_EQ(pooled(), (Doubles{-2.5, -4}));
  params.avg_mode = avg_pooling_mode_t::include_padding;
  EXPECT_EQ(pooled(), (Doubles{-1.25, -4}));

  EXPECT_TRUE(Fails(pooling_direct(nullptr, output.data(), params), "input"));
  const auto run = [&](void (*change)(pool_params&)) {
    pool_params changed = params;
    return change(changed), pooling_direct(input.data(), output.data(), changed);
  };
  EXPECT_TRUE(Fails(run([](pool_params& changed) { changed.dims.kernel_height = -2; }), "-2"));
  EXPECT_TRUE(Fails(run([](pool_params& changed) { changed.dims.out_width = 3; }), "output"));
  EXPECT_TRUE(
      Fails(run([](pool_params& changed) { changed.avg_mode = kUnknown<avg_pooling_mode_t>; }), "avg_mode"));
  EXPECT_TRUE(Fails(run([](pool_params& changed) { changed.algo = kUnknown<pooling_algo_t>; }), "algo"));
}

TEST(PoolingDirect, TakesTheNumberOfWindowsFromTheOutput) {
  // Two images of 5 values, which run down or across.
  const Buffer input(Type::f32, {-1, -2, -3, -4, -5, 1, 2, 3, 4, 5});
  for (const bool is_down : {false, true}) {
    pool_params params;
    params.dtypes.src = Type::f32;
    params.stride_h = params.stride_w = 2;
    const auto pooled = [&](uint64_t window, uint64_t count) {
      params.dims = is_down ? pooling_dims_t{2, 5, 1, 1, window, 1, count, 1}
                            : pooling_dims_t{2, 1, 5, 1, 1, window, 1, count};
      Buffer output(Type::f32, 2 * count);
      return Succeeds(pooling_direct(input.data(), output.data(), params)) ? output.values() : Doubles();
    };
    EXPECT_EQ(pooled(2, 3), (Doubles{-1, -3, -5, 2, 4, 5}));
    EXPECT_EQ(pooled(2, 1), (Doubles{-1, 2}));
    EXPECT_EQ(pooled(6, 1), (Doubles{-1, 5}));
    EXPECT_EQ(pooled(2, 4), Doubles());
    params.is_max_pooling = false;
    EXPECT_EQ(pooled(2, 3), (Doubles{-1.5, -3.5, -5, 1.5, 3.5, 5}));
    params.avg_mode = avg_pooling_mode_t::include_padding;
    EXPECT_EQ(pooled(2, 3), (Doubles{-1.5, -3.5, -2.5, 1.5, 3.5, 2.5}));
  }
}

}  // namespace
}  // namespace zendnnl::test
