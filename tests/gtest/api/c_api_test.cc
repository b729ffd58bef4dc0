// What only the C API has: contexts, handles, and the rules for its structs.

#include <set>
#include <thread>

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

zendnnl_matmul_desc Describe(const DirectMatmul& data) {
  auto desc = Blank<zendnnl_matmul_desc>();
  desc.a = data.a.view({data.m, data.k}), desc.b = data.b.view({data.k, data.n}),
  desc.c = data.c.view({data.m, data.n});
  return desc;
}

TEST(CContext, CapsTheIsaAndRefusesWeightsFromAnother) {
  const zendnnl_context_desc settings{sizeof settings, 3, "portable", nullptr, nullptr, false};
  zendnnl_context* context = nullptr;
  ASSERT_TRUE(Succeeds(zendnnl_context_create(&settings, &context)));
  EXPECT_STREQ(zendnnl_context_isa(context), "portable");
  EXPECT_EQ(zendnnl_context_threads(context), 3);

  const DirectMatmul data(9, 30, 40);
  const zendnnl_call call{sizeof call, context, 0, nullptr, ZENDNNL_BACKEND_DEFAULT, false};
  zendnnl_matmul_desc desc = Describe(data);
  zendnnl_weights* weights = nullptr;
  ASSERT_TRUE(Succeeds(zendnnl_weights_create(&call, &desc.b, nullptr, &weights)));
  EXPECT_GE(zendnnl_weights_size(weights), data.b.bytes());
  desc.packed_b = weights;
  EXPECT_TRUE(Fails(zendnnl_matmul(&call, &desc), "packed"));
  desc.b = {};
  EXPECT_TRUE(Succeeds(zendnnl_matmul(&call, &desc)));
  EXPECT_TRUE(Near(data.c, data.PlainProduct()));
  if (std::string(zendnnl_context_isa(nullptr)) != "portable") {
    EXPECT_TRUE(Fails(zendnnl_matmul(nullptr, &desc), "portable"));
  }
  zendnnl_weights_destroy(weights);
  zendnnl_context_destroy(context);
}

TEST(CWeights, KeepAGroupSizeInAHandleAndTakeOneWhenPrepacked) {
  for (const int k : ShortGroups::kDepths) {
    const ShortGroups data(k), other(k);
    const zendnnl_quantization tables{data.scales.view({data.groups, data.n}), {}, {}};
    zendnnl_matmul_desc desc = Describe(data);
    zendnnl_weights* weights = nullptr;
    EXPECT_TRUE(Fails(zendnnl_weights_create_grouped(nullptr, &desc.b, &tables, -1, &weights), "group_size"));
    ASSERT_TRUE(
        Succeeds(zendnnl_weights_create_grouped(nullptr, &desc.b, &tables, ShortGroups::kSize, &weights)));
    desc.packed_b = weights, desc.b = {};
    EXPECT_TRUE(Succeeds(zendnnl_matmul(nullptr, &desc)));
    EXPECT_TRUE(Near(data.c, data.Expected(), 0));
    desc.group_size = 120;
    EXPECT_EQ(zendnnl_matmul(nullptr, &desc), ZENDNNL_INVALID);
    EXPECT_NE(std::string(zendnnl_last_error()).find("128, which the weights were packed with"),
              std::string::npos);
    zendnnl_weights_destroy(weights);

    desc = Describe(other);
    size_t bytes = 0;
    ASSERT_TRUE(Succeeds(zendnnl_prepack_size(nullptr, &desc.b, &bytes)));
    std::vector<uint8_t> packed(bytes);
    ASSERT_TRUE(Succeeds(zendnnl_prepack(nullptr, &desc.b, packed.data(), bytes)));
    desc.b.data = packed.data(), desc.b_storage = ZENDNNL_STORAGE_PREPACKED;
    desc.b_quantization = &tables, desc.group_size = ShortGroups::kSize;
    ASSERT_TRUE(Succeeds(zendnnl_matmul(nullptr, &desc)));
    EXPECT_TRUE(Near(other.c, other.Expected(), 0));
  }
}

TEST(CCall, RunsOnANamedBackEndOrFailsButTakesAnyHint) {
  for (const auto& [backend, has_matmul] : {std::pair{ZENDNNL_BACKEND_NATIVE, 1},
                                            {ZENDNNL_BACKEND_AUTO, 1},
                                            {ZENDNNL_BACKEND_ONEDNN, ZENDNNL_DEPENDS_ONEDNN},
                                            {ZENDNNL_BACKEND_AMDBLIS, ZENDNNL_DEPENDS_AMDBLIS},
                                            {ZENDNNL_BACKEND_LIBXSMM, ZENDNNL_DEPENDS_LIBXSMM},
                                            {ZENDNNL_BACKEND_AOCLDLP, ZENDNNL_DEPENDS_AOCLDLP},
                                            {ZENDNNL_BACKEND_FBGEMM, 0}}) {
    for (const bool is_hint : {false, true}) {
      const DirectMatmul data(9, 30, 40);
      const zendnnl_matmul_desc desc = Describe(data);
      auto call = Blank<zendnnl_call>();
      call.backend = backend, call.backend_is_hint = is_hint;
      const bool runs = has_matmul || is_hint;
      EXPECT_EQ(zendnnl_matmul(&call, &desc), runs ? ZENDNNL_OK : ZENDNNL_UNSUPPORTED) << backend;
      EXPECT_EQ(bool(Near(data.c, data.PlainProduct())), runs) << backend;
    }
  }
  auto call = Blank<zendnnl_call>();
  call.backend = 8;
  EXPECT_TRUE(Fails(zendnnl_matmul(&call, nullptr), "backend"));
}

TEST(CContext, RunsOnTheHostsThreads) {
  int most = 0;
  const zendnnl_executor executor = [](void* host, int32_t count, void (*work)(void*), void* argument) {
    *static_cast<int*>(host) = count;
    std::vector<std::thread> threads;
    while (count-- > 0) threads.emplace_back(work, argument);
    for (std::thread& thread : threads) thread.join();
  };
  const zendnnl_context_desc settings{sizeof settings, 4, nullptr, executor, &most, false};
  zendnnl_context* context = nullptr;
  ASSERT_TRUE(Succeeds(zendnnl_context_create(&settings, &context)));
  const DirectMatmul data(200, 256, 256);
  const zendnnl_matmul_desc desc = Describe(data);
  for (const auto& [threads, expected] : {std::pair{1, 0}, {2, 2}, {0, 4}}) {
    const zendnnl_call call{sizeof call, context, threads, nullptr, ZENDNNL_BACKEND_DEFAULT, false};
    EXPECT_TRUE(Succeeds(zendnnl_matmul(&call, &desc)));
    EXPECT_EQ(most, expected);
  }
  EXPECT_TRUE(Near(data.c, data.PlainProduct()));
  zendnnl_context_destroy(context);
}

TEST(CContext, AsksOpenMpForTheWholeTeam) {
  std::set<int> counts;
  auto settings = detail::blank<zendnnl_context_desc>();
  settings.threads = 512, settings.host = &counts;
  settings.executor = [](void* host, int32_t count, void (*work)(void*), void* argument) {
    static_cast<std::set<int>*>(host)->insert(count);
    while (count-- > 0) work(argument);
  };
  const auto asked = [&](bool is_openmp, int32_t threads) {
    counts.clear(), settings.executor_is_openmp = is_openmp;
    zendnnl_context* context = nullptr;
    EXPECT_TRUE(Succeeds(zendnnl_context_create(&settings, &context)));
    const zendnnl_call call{sizeof call, context, threads, nullptr, ZENDNNL_BACKEND_DEFAULT, false};
    for (const int n : {256, 768}) {
      const DirectMatmul data(8, 1024, n);
      const zendnnl_matmul_desc desc = Describe(data);
      EXPECT_TRUE(Succeeds(zendnnl_matmul(&call, &desc)));
      EXPECT_TRUE(Near(data.c, data.PlainProduct()));
    }
    zendnnl_context_destroy(context);
    return counts;
  };
  const std::set<int> needed = asked(false, 0);
  EXPECT_TRUE(!needed.empty() && *needed.rbegin() < 512);
  EXPECT_EQ(asked(true, 0), std::set{512});
  EXPECT_EQ(asked(true, 40), std::set{40});
}

TEST(CContext, RefusesBadSettings) {
  zendnnl_context* context = nullptr;
  const auto create = [&](int32_t threads, const char* isa) {
    const zendnnl_context_desc settings{sizeof settings, threads, isa, nullptr, nullptr, false};
    return zendnnl_context_create(&settings, &context);
  };
  EXPECT_TRUE(Fails(create(-1, nullptr), "threads"));
  EXPECT_TRUE(Fails(create(1 << 20, nullptr), "threads"));
  EXPECT_TRUE(Fails(create(1, "mmx"), "mmx"));
  const zendnnl_context_desc no_executor{sizeof no_executor, 0, nullptr, nullptr, nullptr, true};
  EXPECT_TRUE(Fails(zendnnl_context_create(&no_executor, &context), "executor_is_openmp"));
  EXPECT_EQ(context, nullptr);
}

TEST(CApi, BroadcastsElementwiseFunctions) {
  const Buffer x(Type::bf16, {1, -2, 3, -4}), y(Type::f32, {10, 20}), condition(Type::u8, {0, 1}),
      output(Type::f32, 4);
  zendnnl_elementwise_desc desc{
      sizeof desc, ZENDNNL_ELTWISE_LINEAR, 2, 1, ZENDNNL_ACCURACY_PRECISE, x.view({2, 2}), {},
      {},          output.view({2, 2})};
  const auto results = [&] {
    return Succeeds(zendnnl_elementwise(nullptr, &desc)) ? output.values() : Doubles();
  };
  EXPECT_EQ(results(), (Doubles{3, -3, 7, -7}));
  desc.algorithm = ZENDNNL_BINARY_SUB, desc.y = y.view({2});
  EXPECT_EQ(results(), (Doubles{-9, -22, -7, -24}));
  desc.algorithm = ZENDNNL_BINARY_SELECT, desc.condition = condition.view({2, 1});
  EXPECT_EQ(results(), (Doubles{10, 20, 3, -4}));
  desc.algorithm = 99;
  EXPECT_TRUE(Fails(zendnnl_elementwise(nullptr, &desc), "algorithm"));
}

TEST(CApi, AcceptsALaterReleasesStructUnlessItUsesWhatIsNew) {
  const DirectMatmul data(2, 3, 4);
  struct {
    zendnnl_matmul_desc known;
    int64_t added;
  } later{Describe(data), 0};
  later.known.size = sizeof later;
  EXPECT_TRUE(Succeeds(zendnnl_matmul(nullptr, &later.known)));
  later.added = 1;
  EXPECT_TRUE(Fails(zendnnl_matmul(nullptr, &later.known), "later", ZENDNNL_UNSUPPORTED));
}

template <typename Desc, typename... Rest>
void ExpectRefusals(zendnnl_status (*function)(const zendnnl_call*, const Desc*, Rest...), Rest... rest) {
  SCOPED_TRACE(typeid(Desc).name());
  Desc desc{};
  EXPECT_TRUE(Fails(function(nullptr, nullptr, rest...), "NULL"));
  EXPECT_TRUE(Fails(function(nullptr, &desc, rest...), "size"));
  desc.size = sizeof desc;
  const zendnnl_call unsized{};
  EXPECT_TRUE(Fails(function(&unsized, &desc, rest...), "call"));
}

TEST(CApi, RefusesMissingAndUnsizedDescriptions) {
  zendnnl_comparison comparison;
  ExpectRefusals(zendnnl_matmul);
  ExpectRefusals(zendnnl_group_matmul);
  ExpectRefusals(zendnnl_reorder);
  ExpectRefusals(zendnnl_dynamic_quantize, int64_t{1});
  ExpectRefusals(zendnnl_embedding, int64_t{1});
  ExpectRefusals(zendnnl_attention);
  ExpectRefusals(zendnnl_rotary);
  ExpectRefusals(zendnnl_conv);
  ExpectRefusals(zendnnl_pool);
  ExpectRefusals(zendnnl_elementwise);
  ExpectRefusals(zendnnl_softmax);
  ExpectRefusals(zendnnl_norm);
  ExpectRefusals(zendnnl_batch_norm);
  ExpectRefusals(zendnnl_compare, &comparison);
  EXPECT_TRUE(Fails(zendnnl_embedding(nullptr, nullptr, -1), "-1"));
  EXPECT_TRUE(Fails(zendnnl_context_create(nullptr, nullptr), "NULL"));
  EXPECT_TRUE(Fails(zendnnl_weights_create(nullptr, nullptr, nullptr, nullptr), "NULL"));
  EXPECT_TRUE(Fails(zendnnl_prepack(nullptr, nullptr, nullptr, 0), "NULL"));
  zendnnl_context_destroy(nullptr), zendnnl_weights_destroy(nullptr), zendnnl_filter_destroy(nullptr);
}

TEST(CApi, RefusesTensorsThatCannotBe) {
  const DirectMatmul data(2, 3, 4);
  const auto run = [&](void (*change)(zendnnl_matmul_desc&)) {
    zendnnl_matmul_desc desc = Describe(data);
    return change(desc), zendnnl_matmul(nullptr, &desc);
  };
  EXPECT_TRUE(Fails(run([](zendnnl_matmul_desc& desc) { desc.a.rank = 9; }), "9"));
  EXPECT_TRUE(Fails(run([](zendnnl_matmul_desc& desc) { desc.a.rank = -1; }), "-1"));
  EXPECT_TRUE(
      Fails(run([](zendnnl_matmul_desc& desc) { desc.a.shape[0] = desc.c.shape[0] = INT64_MAX; }), "of a"));
  EXPECT_TRUE(Fails(
      run([](zendnnl_matmul_desc& desc) { desc.b.strides[0] = INT64_MAX, desc.b.strides[1] = 1; }), "of b"));
  EXPECT_TRUE(Fails(run([](zendnnl_matmul_desc& desc) { desc.post_op_count = 1; }), "post_ops"));
  EXPECT_TRUE(Fails(run([](zendnnl_matmul_desc& desc) { desc.b_storage = 4; }), "b_storage"));
  EXPECT_TRUE(Fails(run([](zendnnl_matmul_desc& desc) { desc.accuracy = -1; }), "accuracy"));
}

TEST(CApi, GivesDynamicScalesOnlyIfTheStepsAfterASoftmaxAreValid) {
  const Buffer a(Type::f32, {127, 0, 0, -254}), b(Type::s8, {0, 0, 0, 0}), c(Type::f32, 4),
      scales(Type::f32, {7, 7});
  auto tables = zendnnl_quantization{};
  tables.scales = scales.view({2, 1});
  zendnnl_post_op steps[3] = {};
  steps[0].algorithm = ZENDNNL_ELTWISE_RELU, steps[1].algorithm = ZENDNNL_SOFTMAX_OF_ROWS;
  auto desc = Blank<zendnnl_matmul_desc>();
  desc.a = a.view({2, 2}), desc.b = b.view({2, 2}), desc.c = c.view({2, 2});
  desc.quantize_a_to = ZENDNNL_S8, desc.is_dynamic = true, desc.a_quantization = &tables;
  desc.post_ops = steps, desc.post_op_count = 3;
  EXPECT_TRUE(Fails(zendnnl_matmul(nullptr, &desc), "post_ops[2]"));
  steps[2].algorithm = ZENDNNL_BINARY_ADD, steps[2].operand = a.view({1, 3});
  EXPECT_TRUE(Fails(zendnnl_matmul(nullptr, &desc), "post_ops[2]"));
  EXPECT_TRUE(Near(scales, {7, 7}));
  desc.post_op_count = 2;
  EXPECT_TRUE(Succeeds(zendnnl_matmul(nullptr, &desc)));
  EXPECT_TRUE(Near(scales, {1, 2}));
  EXPECT_TRUE(Near(c, {0.5, 0.5, 0.5, 0.5}));
}

TEST(CApi, PacksAndUnpacksAnEmptyMatrixOfAnyWidth) {
  Buffer room(Type::f32, 16);
  const zendnnl_tensor b = room.view({0, INT64_MAX});
  EXPECT_TRUE(Succeeds(zendnnl_prepack(nullptr, &b, room.data(), room.bytes())));
  EXPECT_TRUE(Succeeds(zendnnl_unpack(nullptr, room.data(), room.bytes(), &b)));
}

TEST(CApi, KeepsTheLastErrorForEachThread) {
  zendnnl_set_last_error("mine");
  std::thread([] {
    EXPECT_STREQ(zendnnl_last_error(), "");
    EXPECT_TRUE(Fails(zendnnl_pool(nullptr, nullptr), "desc"));
  }).join();
  EXPECT_STREQ(zendnnl_last_error(), "mine");
}

// D = relu(a_scale * b_scales * (A0 B0 + A1 B1) + bias) / d_scale.
TEST(CMicroKernel, SumsABatchAndAppliesItsParameters) {
  constexpr int kM = 5, kK = 12, kN = 19;
  const Buffer a = Buffer::Random(1, Type::u8, kM * 2 * kK), b = Buffer::Random(2, Type::s8, 2 * kK * kN),
               bias = Buffer::Random(3, Type::f32, kN);
  const zendnnl_post_op post_ops[] = {{ZENDNNL_BINARY_ADD, 0, 0, {}, {}},
                                      {ZENDNNL_ELTWISE_RELU, 0, 0, {}, {}}};
  const zendnnl_ukernel_desc desc{sizeof desc, kM,    kK,       kN,         2,
                                  2 * kK,      0,     0,        ZENDNNL_U8, ZENDNNL_S8,
                                  ZENDNNL_F32, false, post_ops, 2,          ZENDNNL_ACCURACY_PRECISE,
                                  true,        kN,    true};
  zendnnl_ukernel* kernel = nullptr;
  ASSERT_TRUE(Succeeds(zendnnl_ukernel_create(nullptr, &desc, &kernel)));

  const size_t one = zendnnl_ukernel_packed_size(kernel);
  std::vector<uint8_t> packed(2 * one), scratch(zendnnl_ukernel_scratch_size(kernel));
  for (int i = 0; i < 2; ++i) {
    const zendnnl_tensor half = zendnnl_matrix(b.data(i * kK * kN), ZENDNNL_S8, kK, kN);
    EXPECT_TRUE(Fails(zendnnl_ukernel_pack(kernel, &half, packed.data(), one - 1), "bytes"));
    ASSERT_TRUE(Succeeds(zendnnl_ukernel_pack(kernel, &half, &packed[i * one], one)));
  }
  Buffer c(Type::s32, kM * kN), d(Type::f32, kM * kN);
  const zendnnl_ukernel_offsets offsets[] = {{0, 0}, {kK, one}};
  zendnnl_ukernel_args args{
      sizeof args, a.data(), a.bytes(), packed.data(),  packed.size(), offsets, 2, c.data(),
      c.bytes(),   nullptr,  0,         scratch.data(), scratch.size()};
  const Doubles sums = Product(kM, 2 * kK, kN, Stored(a, 2 * kK), Stored(b, kN));
  ASSERT_TRUE(Succeeds(zendnnl_ukernel_run(kernel, &args, nullptr)));
  EXPECT_TRUE(Near(c, sums));

  zendnnl_ukernel_attr_params* params = nullptr;
  ASSERT_TRUE(Succeeds(zendnnl_ukernel_attr_params_create(&params)));
  const zendnnl_tensor operand = bias.view({1, kN});
  std::vector<float> b_scales;
  for (int col = 0; col < kN; ++col) b_scales.push_back(1 + col % 3);
  EXPECT_TRUE(Succeeds(zendnnl_ukernel_attr_params_set_post_op_args(params, &operand, 1)));
  EXPECT_TRUE(Succeeds(zendnnl_ukernel_attr_params_set_a_scale(params, 0.125)));
  EXPECT_TRUE(Succeeds(zendnnl_ukernel_attr_params_set_b_scales(params, b_scales.data(), kN)));
  args.c = nullptr, args.d = d.data(), args.d_bytes = d.bytes();
  EXPECT_TRUE(Fails(zendnnl_ukernel_run(kernel, &args, params), "scale"));
  EXPECT_TRUE(Succeeds(zendnnl_ukernel_attr_params_set_d_scale(params, 4)));
  ASSERT_TRUE(Succeeds(zendnnl_ukernel_run(kernel, &args, params)));
  EXPECT_TRUE(Near(d, Tabulate(kM, kN, [&](int i, int j) {
                     return std::max(sums[i * kN + j] / 8 * b_scales[j] + bias[j], 0.0) / 4;
                   })));

  args.a_bytes -= 1;
  EXPECT_TRUE(Fails(zendnnl_ukernel_run(kernel, &args, params), "offset"));
  EXPECT_TRUE(Fails(zendnnl_ukernel_run(nullptr, &args, params), "NULL"));
  EXPECT_TRUE(Fails(zendnnl_ukernel_attr_params_set_a_scale(nullptr, 1), "NULL"));
  EXPECT_TRUE(Fails(zendnnl_ukernel_attr_params_set_b_scales(params, b_scales.data(), -1), "-1"));
  zendnnl_ukernel_attr_params_destroy(params);
  zendnnl_ukernel_destroy(kernel);
}

}  // namespace
}  // namespace zendnnl::test
