// Whole layers of experts in the direct API and in C, and the gated matmul.

#include <algorithm>
#include <memory>

#include "tests/gtest/api/direct_matmul.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using namespace lowoha::matmul;

constexpr int kTokens = 7, kExperts = 4, kTop = 2, kHidden = 64, kInner = 32;
const char* const kActivations[] = {"", "silu", "gelu", "swiglu_oai"};

// A projection of every expert, whose matrices have a row for each output.
struct Stack {
  Stack(unsigned seed, int depth, int cols, Type type = Type::f32)
      : k(depth),
        n(cols),
        weights(Buffer::Random(seed, type, kExperts * n * k)),
        bias(Buffer::Random(seed + 1, Type::f32, kExperts * n)) {}

  Doubles Apply(int expert, const Element& row) const {
    const Element stored = Stored(weights, k, true, expert * n * k);
    Doubles sums = Product(1, k, n, row, [&](int i, int j) { return stored(i, j) * scale(expert, i, j); });
    for (int j = 0; j < n; ++j) sums[j] += bias[expert * n + j];
    return sums;
  }

  group_matmul_projection_params Direct() const {
    group_matmul_projection_params projection;
    projection.output_size = n, projection.input_size = projection.ldb = k;
    projection.weight = weights.data(), projection.bias = bias.data();
    projection.params.dtypes = {Type::f32, weights.type(), Type::f32, Type::f32};
    return projection;
  }

  // Of `count` experts from `first` on.
  zendnnl_matmul_desc Desc(int first = 0, int count = kExperts) const {
    auto desc = Blank<zendnnl_matmul_desc>();
    desc.b = {weights.data(first * n * k), static_cast<int>(weights.type()), 3, {count, k, n}, {n * k, 1, k}};
    desc.bias = {bias.data(first * n), ZENDNNL_F32, 3, {count, 1, n}, {}};
    return desc;
  }

  int k, n;
  Buffer weights, bias;
  std::function<double(int expert, int row, int col)> scale = [](int, int, int) { return 1; };
};

struct Layer {
  explicit Layer(Type type = Type::f32) : up(2, kHidden, 2 * kInner, type), down(4, kInner, kHidden, type) {
    routing.topk_ids = ids.data(), routing.topk_weights = weights.data();
  }

  // What a token's expert in one slot gives.
  Doubles Result(int token, int slot) const {
    const int id = ids[token * kTop + slot], expert = map.empty() ? id : map[id];
    if (expert < 0) return Doubles(width());
    const Doubles inner =
        Values(Activate(kActivations[static_cast<int>(gate.act)],
                        up.Apply(expert, Stored(x, kHidden, false, token * kHidden)), up.n));
    return has_down ? down.Apply(expert, Stored(inner, kInner)) : inner;
  }

  Doubles Mixed() const {
    Doubles sums(kTokens * width());
    for (int route = 0; route < kTokens * kTop; ++route) {
      const Doubles row = Result(route / kTop, route % kTop);
      for (int j = 0; j < width(); ++j) sums[route / kTop * width() + j] += weights[route] * row[j];
    }
    return sums;
  }

  int width() const { return has_down ? kHidden : gate.act == grp_matmul_gated_act_t::none ? up.n : kInner; }

  status_t Run(int rows = kTokens, int gap = 0) {
    output = Buffer(Type::f32, rows * (width() + gap));
    return routed_fused_moe_direct('r', false, x.data(), kHidden, kTokens, kExperts, kTop, output.data(),
                                   width() + gap, primary, routing, has_down ? &secondary : nullptr, &gate);
  }

  // All but the routing.
  zendnnl_routed_experts_desc Desc() {
    up_desc.a = x.view({kTokens, kHidden});
    auto desc = Blank<zendnnl_routed_experts_desc>();
    desc.count = 1, desc.up_projections = &up_desc, desc.down_projections = &down_desc;
    desc.activation = static_cast<int>(gate.act), desc.output = output.view({kTokens, kHidden});
    return desc;
  }

  zendnnl_routed_experts_desc DescWithIds() {
    auto desc = Desc();
    desc.ids = zendnnl_matrix(ids.data(), ZENDNNL_S32, kTokens, kTop);
    desc.weights = zendnnl_matrix(weights.data(), ZENDNNL_F32, kTokens, kTop);
    return desc;
  }

  bool IsUntouched() const { return Near(output, Doubles(output.size(), NAN)); }

  Stack up, down;
  Buffer output{Type::f32, kTokens * kHidden}, x = Quantizable(1, Type::f32, output.size());
  std::vector<int32_t> ids{0, 1, 3, 0, 1, 3, 2, 0, 0, 3, 1, 0, 3, 1}, map;
  std::vector<float> weights{0.5, 0.25, 1, -1, 0.75, 0.125, 2, 0, 0.5, 0.5, 0.25, 1, 1.5, 0.375};
  bool has_down = true;
  grp_matmul_gated_act_params gate{grp_matmul_gated_act_t::silu_and_mul};
  group_matmul_projection_params primary = up.Direct(), secondary = down.Direct();
  group_matmul_routing_params routing;
  zendnnl_matmul_desc up_desc = up.Desc(), down_desc = down.Desc();
};

constexpr double kSlack = 5e-4;

TEST(RoutedDirect, MixesTheExpertsWithEveryStage) {
  for (int activation = 0; activation < 4; ++activation) {
    for (const bool has_down : {false, activation > 0}) {
      Layer layer;
      layer.gate.act = static_cast<grp_matmul_gated_act_t>(activation), layer.has_down = has_down;
      ASSERT_TRUE(Succeeds(layer.Run()));
      EXPECT_TRUE(Near(layer.output, layer.Mixed(), kSlack)) << activation << has_down;
    }
  }
}

TEST(RoutedDirect, ReadsEveryLayoutAndStride) {
  Layer layer;
  const Buffer columns(Type::f32, Tabulate(kHidden, kTokens, Stored(layer.x, kHidden, true)));
  // The secondary weights get a row for each input, and a further row between the experts.
  const Buffer padded(
      Type::f32, Tabulate(kExperts * (kInner + 1), kHidden, [&](int row, int col) {
        const int expert = row / (kInner + 1), input = row % (kInner + 1);
        return input == kInner ? NAN : layer.down.weights[(expert * kHidden + col) * kInner + input];
      }));
  layer.secondary.weight = padded.data(), layer.secondary.trans_weight = false, layer.secondary.ldb = kHidden;
  layer.secondary.wei_buffer_capacity_bytes = padded.bytes() / kExperts;
  std::vector<int32_t> ids(kTokens * 3, -1);
  std::vector<float> weights(kTokens * 4, NAN);
  for (int i = 0; i < kTokens * kTop; ++i)
    ids[i / kTop * 3 + i % kTop] = layer.ids[i], weights[i / kTop * 4 + i % kTop] = layer.weights[i];
  for (const char layout : {'r', 'c'}) {
    Buffer output(Type::f32, kTokens * kHidden);
    ASSERT_TRUE(Succeeds(routed_fused_moe_direct(
        layout, layout == 'r', columns.data(), kTokens, kTokens, kExperts, kTop, output.data(), kHidden,
        layer.primary, {ids.data(), 3, weights.data(), 4}, &layer.secondary, &layer.gate)));
    EXPECT_TRUE(Near(output, layer.Mixed(), kSlack));
  }
}

TEST(RoutedDirect, DropsExpertsThatAreElsewhereAndMayLeaveOutTheWeightsOrTheSum) {
  Layer layer;
  layer.map = {2, -7, 0, -1, 3}, layer.ids[0] = 4;
  layer.routing.expert_map = layer.map.data(), layer.routing.expert_map_size = 5;
  ASSERT_TRUE(Succeeds(layer.Run()));
  EXPECT_TRUE(Near(layer.output, layer.Mixed(), kSlack));

  layer.routing.reduce_output = false;
  Doubles rows;
  for (int route = 0; route < kTokens * kTop; ++route) {
    for (const double value : layer.Result(route / kTop, route % kTop)) rows.push_back(value);
    rows.push_back(NAN);
  }
  ASSERT_TRUE(Succeeds(layer.Run(kTokens * kTop, 1)));
  EXPECT_TRUE(Near(layer.output, rows, kSlack));

  layer.routing.reduce_output = layer.routing.skip_weighted = true, layer.routing.topk_weights = nullptr;
  layer.weights.assign(kTokens * kTop, 1);
  ASSERT_TRUE(Succeeds(layer.Run()));
  EXPECT_TRUE(Near(layer.output, layer.Mixed(), kSlack));
}

TEST(RoutedDirect, TakesEachExpertsScalesAndQuantisesBothSources) {
  for (const Type type : {Type::s8, Type::s4}) {
    Layer layer(type);
    const int groups = type == Type::s4 ? 2 : 1;
    const Buffer scales(Type::bf16, Tabulate(kExperts * groups, layer.up.n, [&](int i, int j) {
                          return (1 + (i + j) % 5) / (type == Type::s4 ? 128.0 : 2048.0);
                        }));
    layer.up.scale = [&](int expert, int i, int j) {
      return scales[(expert * groups + i * groups / kHidden) * layer.up.n + j];
    };
    layer.down.scale = [&](int expert, int, int j) { return scales[expert * kHidden + j]; };
    auto &first = layer.primary.params, &second = layer.secondary.params;
    first.quant_params.wei_scale = {scales.data(), Type::bf16, {kExperts, groups, layer.up.n}};
    second.quant_params.wei_scale = {scales.data(), Type::bf16, {kExperts, kHidden}};
    const Buffer unused(Type::bf16, kTokens);
    // Quantising keeps the first source exactly, but not the second.
    for (matmul_params* params : {&first, &second}) {
      params->dynamic_quant = true, params->dtypes.compute = Type::s8;
      params->quant_params.src_scale = {unused.data(), Type::bf16, {kTokens, 1}};
      ASSERT_TRUE(Succeeds(layer.Run()));
      EXPECT_TRUE(Near(layer.output, layer.Mixed(), params == &first ? kSlack : 0.06));
    }
    EXPECT_TRUE(Near(unused, Doubles(kTokens, NAN)));
  }
}

TEST(RoutedDirect, ReadsGgmlBlocksAtAnyStride) {
  for (const size_t gap : {0, 34, 6}) {
    Layer layer(Type::s8);
    layer.has_down = false;
    const Blocks blocks(2, kHidden, kExperts * layer.up.n);
    layer.up.weights = blocks.codes;
    layer.up.scale = [&](int expert, int i, int j) {
      return blocks.scales[((expert * layer.up.n + j) * kHidden + i) / 32];
    };
    const size_t each = blocks.bytes.size() / kExperts;
    std::vector<uint8_t> bytes(kExperts * (each + gap));
    for (int expert = 0; expert < kExperts; ++expert)
      std::copy_n(&blocks.bytes[expert * each], each, &bytes[expert * (each + gap)]);
    layer.primary.weight = bytes.data(), layer.primary.params.packing.pack_format_b = 1;
    layer.primary.wei_buffer_capacity_bytes = gap ? each + gap : 0;
    ASSERT_TRUE(Succeeds(layer.Run()));
    EXPECT_TRUE(Near(layer.output, layer.Mixed(), kSlack)) << gap;
  }
}

TEST(RoutedDirect, GivesEachExpertItsPartOfAnOperand) {
  Layer layer;
  layer.secondary.bias = nullptr;
  layer.secondary.params.postop_ = {
      {post_op_type_t::binary_add, layer.down.bias.data(), Type::f32, {kExperts, kHidden}}};
  const Buffer scales(Type::f32, {1, 0.5, 2, -1});
  layer.primary.params.quant_params.dst_scale = {scales.data(), Type::f32, {kExperts, 1}};
  ASSERT_TRUE(Succeeds(layer.Run()));
  layer.up.scale = [&](int expert, int, int) { return scales[expert]; };
  for (size_t i = 0; i < layer.up.bias.size(); ++i)
    layer.up.bias.Set(i, layer.up.bias[i] * scales[i / layer.up.n]);
  EXPECT_TRUE(Near(layer.output, layer.Mixed(), 4 * kSlack));
}

TEST(RoutedDirect, SeesChangedWeightsWhetherOrNotCachesAreCleared) {
  Layer layer;
  for (const auto clear : {+[] {}, clear_matmul_weight_caches, clear_matmul_aocl_weight_caches,
                           clear_matmul_aocl_postop_metadata_cache, clear_matmul_onednn_weight_caches,
                           clear_matmul_native_weight_caches, clear_grp_matmul_weight_caches,
                           group_matmul_routed_moe_flush_weight_cache}) {
    ASSERT_TRUE(Succeeds(layer.Run()));
    EXPECT_TRUE(Near(layer.output, layer.Mixed(), kSlack));
    layer.down.weights.Set(0, layer.down.weights[0] + 1), clear();
  }
}

TEST(RoutedDirect, WritesNothingIfItRefuses) {
  for (const bool reduces : {true, false}) {
    const auto run = [&](void (*change)(Layer&)) {
      Layer layer;
      layer.routing.reduce_output = reduces, change(layer);
      const status_t status = layer.Run(kTokens * kTop);
      EXPECT_TRUE(layer.IsUntouched());
      return status;
    };
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.ids.back() = kExperts; }), "token 6"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.ids.back() = -1; }), "-1"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.routing.topk_ids = nullptr; }), "NULL"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.routing.topk_ids_stride = 1; }), "ids"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.routing.expert_map_size = 4; }), "expert_map"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.primary.weight = nullptr; }), "NULL"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.primary.wei_buffer_capacity_bytes = 64; }), "capacity"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.secondary.input_size = 16; }), "16"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.secondary.params.dtypes.src = Type::bf16; }), "bf16"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.gate.act = kUnknown<grp_matmul_gated_act_t>; }), "99"));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.secondary.beta = 1; }), "beta", status_t::unimplemented));
    EXPECT_TRUE(Fails(run([](Layer& layer) { layer.primary.params.mem_format_b = 'r'; }), "mem_format_b",
                      status_t::unimplemented));
  }
}

TEST(CGatedMatmul, HalvesEachRow) {
  const DirectMatmul data(5, 24, 38);
  for (int activation = 1; activation < 4; ++activation) {
    const Buffer output(Type::f32, 5 * 19);
    auto desc = Blank<zendnnl_matmul_desc>();
    desc.a = data.a.view({5, 24}), desc.b = data.b.view({24, 38}), desc.c = output.view({5, 18});
    EXPECT_TRUE(Fails(zendnnl_gated_matmul(nullptr, &desc, activation), "18"));
    desc.c = output.view({5, 19});
    EXPECT_TRUE(Fails(zendnnl_gated_matmul(nullptr, &desc, 4), "activation"));
    EXPECT_TRUE(Near(output, Doubles(output.size(), NAN)));
    ASSERT_TRUE(Succeeds(zendnnl_gated_matmul(nullptr, &desc, activation)));
    EXPECT_TRUE(Near(output, Values(Activate(kActivations[activation], data.PlainProduct(), 38)), 1e-5));
  }
}

TEST(CRoutedExperts, CountsIdsThroughStacksWhoseGatesAreApart) {
  Layer layer;
  std::vector<zendnnl_matmul_desc> ups, gates, downs;
  for (const auto& [first, count] : {std::pair{0, 1}, std::pair{1, 3}}) {
    auto half = layer.up.Desc(first, count);
    half.a = layer.x.view({kTokens, kHidden});
    half.b.shape[2] = half.bias.shape[2] = kInner;
    half.bias.strides[0] = half.bias.strides[1] = layer.up.n, half.bias.strides[2] = 1;
    gates.push_back(half);
    half.b.data = layer.up.weights.data((first * layer.up.n + kInner) * kHidden);
    half.bias.data = layer.up.bias.data(first * layer.up.n + kInner);
    ups.push_back(half), downs.push_back(layer.down.Desc(first, count));
  }
  auto desc = layer.DescWithIds();
  desc.count = 2, desc.up_projections = ups.data(), desc.gate_projections = gates.data(),
  desc.down_projections = downs.data();
  layer.map = {3, -1, 0, 1};
  desc.expert_map = zendnnl_vector(layer.map.data(), ZENDNNL_S32, kExperts);
  ASSERT_TRUE(Succeeds(zendnnl_routed_experts(nullptr, &desc)));
  EXPECT_TRUE(Near(layer.output, layer.Mixed(), kSlack));
}

TEST(CRoutedExperts, ChoosesFromLogitsAmongPackedExperts) {
  for (const bool is_sigmoid : {false, true}) {
    Layer layer;
    std::vector<std::unique_ptr<zendnnl_weights, decltype(&zendnnl_weights_destroy)>> handles;
    for (zendnnl_matmul_desc* stack : {&layer.up_desc, &layer.down_desc}) {
      zendnnl_weights* made = nullptr;
      ASSERT_TRUE(Succeeds(zendnnl_weights_create(nullptr, &stack->b, nullptr, &made)));
      handles.emplace_back(made, zendnnl_weights_destroy);
      stack->packed_b = made, stack->b = {};
    }
    const Buffer logits = Buffer::Random(9, Type::bf16, kTokens * kExperts),
                 bias(Type::f32, {0, 0.25, -0.125, 0});
    const float scale = 2.5;
    auto desc = layer.Desc();
    desc.logits = logits.view({kTokens, kExperts}), desc.top_k = kTop, desc.normalizes = true,
    desc.scale = &scale;
    if ((desc.is_sigmoid = is_sigmoid))
      desc.selection_bias = bias.view({kExperts}), desc.groups = 2, desc.kept_groups = 1;

    for (int token = 0; token < kTokens; ++token) {
      const auto score = [&](int id) {
        return is_sigmoid ? Sigmoid(logits[token * kExperts + id]) : std::exp(logits[token * kExperts + id]);
      };
      const auto pair = [&](int id) { return score(id) + bias[id] + score(id ^ 1) + bias[id ^ 1]; };
      int order[] = {0, 1, 2, 3};
      std::stable_sort(order, std::end(order), [&](int a, int b) {
        return is_sigmoid ? pair(a & 2) > pair(b & 2) : score(a) > score(b);
      });
      for (int slot = 0; slot < kTop; ++slot) {
        layer.ids[token * kTop + slot] = order[slot];
        layer.weights[token * kTop + slot] = scale * score(order[slot]) / (score(order[0]) + score(order[1]));
      }
    }
    ASSERT_TRUE(Succeeds(zendnnl_routed_experts(nullptr, &desc)));
    EXPECT_TRUE(Near(layer.output, layer.Mixed(), kSlack)) << is_sigmoid;
  }
}

TEST(CRoutedExperts, WritesNothingIfItRefuses) {
  const auto run = [](void (*change)(Layer&, zendnnl_routed_experts_desc&)) {
    Layer layer;
    auto desc = layer.DescWithIds();
    change(layer, desc);
    const zendnnl_status status = zendnnl_routed_experts(nullptr, &desc);
    EXPECT_TRUE(layer.IsUntouched());
    return status;
  };
  EXPECT_TRUE(Fails(run([](auto& layer, auto&) { layer.ids.back() = kExperts; }), "token 6"));
  EXPECT_TRUE(Fails(run([](auto& layer, auto&) { layer.down_desc.b.shape[0] = 3; }), "4 experts"));
  EXPECT_TRUE(Fails(run([](auto& layer, auto& desc) { layer.down_desc.c = desc.output; }), "no C"));
  EXPECT_TRUE(Fails(run([](auto& layer, auto& desc) { layer.up_desc.a = desc.output; }), "overlap"));
  EXPECT_TRUE(Fails(run([](auto&, auto& desc) { desc.logits = desc.weights; }), "logits"));
  EXPECT_TRUE(Fails(run([](auto&, auto& desc) { desc.weights = {}; }), "expert weights"));
  EXPECT_TRUE(Fails(run([](auto&, auto& desc) { desc.up_projections = nullptr; }), "up projection"));
  EXPECT_TRUE(Fails(run([](auto&, auto& desc) { desc.output.shape[1] = kInner; }), "columns"));
  EXPECT_TRUE(
      Fails(run([](auto&, auto& desc) { desc.activation = 0, desc.gate_projections = desc.up_projections; }),
            "activation"));
}

}  // namespace
}  // namespace zendnnl::test
