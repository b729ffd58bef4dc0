// Attention in all three APIs, and the rotary embedding.

#include "tests/gtest/api/support.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using namespace lowoha::sdpa;

constexpr int kBatch = 2, kHeads = 3, kQueries = 11, kKeys = 14, kSize = 16;

// Dense in the order [batch, heads, tokens, size].
struct Heads {
  explicit Heads(Type type)
      : q(Buffer::Random(1, type, kBatch * kHeads * kQueries * kSize)),
        k(Buffer::Random(2, type, kBatch * kHeads * kKeys * kSize)),
        v(Buffer::Random(3, type, k.size())),
        output(type, q.size()) {}

  // `added` gives what a score gains, by head and by query * kKeys + key.
  Doubles Attend(double scale, const Element& added) const {
    Doubles results;
    for (int head = 0; head < kBatch * kHeads; ++head) {
      const size_t cache = head * kKeys * kSize;
      const Doubles rows =
          Values(test::Attend(kQueries, kKeys, kSize, scale, Stored(q, kSize, false, head * kQueries * kSize),
                              Stored(k, kSize, false, cache), Stored(v, kSize, false, cache),
                              [&](int query, int key) { return added(head, query * kKeys + key); }));
      results.insert(results.end(), rows.begin(), rows.end());
    }
    return results;
  }

  sdpa_params Params() const {
    sdpa_params p;
    p.batch = kBatch, p.num_heads = kHeads, p.seq_len = kQueries, p.kv_seq_len = kKeys, p.head_dim = kSize;
    p.q_stride_s = p.k_stride_s = p.v_stride_s = p.o_stride_s = kSize;
    p.q_stride_h = p.o_stride_h = kQueries * kSize, p.k_stride_h = p.v_stride_h = kKeys * kSize;
    p.q_stride_b = p.o_stride_b = kHeads * p.q_stride_h, p.k_stride_b = p.v_stride_b = kHeads * p.k_stride_h;
    p.qkv_dt = q.type();
    return p;
  }

  Buffer q, k, v, output;
};

double HideAfter(int place, int lead = 0) { return place % kKeys > place / kKeys + lead ? -INFINITY : 0; }

TEST(SdpaDirect, TakesMasksAndWritesTokensBeforeHeads) {
  for (const Type type : {Type::f32, Type::bf16, Type::f16}) {
    for (const int mask_ndims : {0, 2, 4}) {
      Heads heads(type);
      const Buffer mask = Buffer::Random(4, type, kBatch * kQueries * kKeys);
      sdpa_params params = heads.Params();
      params.o_stride_h = kSize, params.o_stride_s = kHeads * kSize;
      params.is_causal = mask_ndims == 2;
      if (mask_ndims == 0) params.mask_type = mask_type_t::causal;
      params.scale = mask_ndims / 4.0;
      params.mask_ndims = mask_ndims, params.mask_dt = type;
      const int64_t sizes[] = {kBatch, 1, kQueries, kKeys},
                    strides[] = {kQueries * kKeys, kQueries * kKeys, kKeys, 1};
      std::copy_n(sizes + 4 - mask_ndims, mask_ndims, params.mask_sizes);
      std::copy_n(strides + 4 - mask_ndims, mask_ndims, params.mask_strides);

      const Doubles expected = heads.Attend(mask_ndims ? params.scale : 0.25, [&](int head, int place) {
        return (mask_ndims ? mask[(mask_ndims == 4 ? head / kHeads * kQueries * kKeys : 0) + place] : 0) +
               (mask_ndims != 4 ? HideAfter(place) : 0);
      });
      ASSERT_TRUE(Succeeds(sdpa_direct(heads.q.data(), heads.k.data(), heads.v.data(),
                                       mask_ndims ? mask.data() : nullptr, heads.output.data(), params)));
      EXPECT_TRUE(
          Near(heads.output, Tabulate(kBatch * kQueries, kHeads * kSize, [&](int token, int col) {
                 return expected[((token / kQueries * kHeads + col / kSize) * kQueries + token % kQueries) *
                                     kSize +
                                 col % kSize];
               })));
    }
  }
}

TEST(SdpaDirect, SharesKeyHeadsAndSlidesAWindow) {
  for (const bool is_causal : {false, true}) {
    for (const int64_t size : {int64_t{1}, int64_t{4}, INT64_MAX}) {
      Heads heads(Type::f32);
      const Buffer k = Buffer::Random(4, Type::f32, kBatch * kKeys * kSize),
                   v = Buffer::Random(5, Type::f32, k.size());
      for (size_t i = 0, head = kKeys * kSize; i < heads.k.size(); ++i) {
        const size_t shared = i / head / kHeads * head + i % head;
        heads.k.Set(i, k[shared]), heads.v.Set(i, v[shared]);
      }
      sdpa_params params = heads.Params();
      params.kv_num_heads = 1, params.k_stride_b = params.v_stride_b = kKeys * kSize;
      params.is_causal = is_causal, params.sliding_window = true, params.sliding_window_size = size;
      params.is_qk_quant = params.is_pv_quant = true, params.kernel = sdpa_kernel_t::bmm;
      ASSERT_TRUE(
          Succeeds(sdpa_direct(heads.q.data(), k.data(), v.data(), nullptr, heads.output.data(), params)));
      EXPECT_TRUE(Near(heads.output, heads.Attend(0.25, [&](int, int place) {
        return std::abs(place / kKeys - place % kKeys) >= size ? -INFINITY : is_causal ? HideAfter(place) : 0;
      })));
    }
  }
}

TEST(SdpaDirect, RefusesBadArguments) {
  Heads heads(Type::f32);
  const auto run = [&](void (*change)(sdpa_params&), bool has_keys = true) {
    sdpa_params params = heads.Params();
    return change(params), sdpa_direct(heads.q.data(), has_keys ? heads.k.data() : nullptr, heads.v.data(),
                                       nullptr, heads.output.data(), params);
  };
  EXPECT_TRUE(Fails(run([](sdpa_params&) {}, false), "key"));
  EXPECT_TRUE(Fails(run([](sdpa_params& params) { params.seq_len = -7; }), "-7"));
  EXPECT_TRUE(Fails(run([](sdpa_params& params) { params.k_stride_s = 0; }), "stride_s"));
  EXPECT_TRUE(Fails(run([](sdpa_params& params) { params.o_stride_h = 0; }), "output"));
  EXPECT_TRUE(Fails(run([](sdpa_params& params) { params.mask_ndims = 2; }), "mask_ndims"));
  EXPECT_TRUE(Fails(run([](sdpa_params& params) { params.kv_num_heads = 2; }), "heads"));
  EXPECT_TRUE(Fails(run([](sdpa_params& params) { params.sliding_window = true; }), "sliding_window_size"));
  EXPECT_TRUE(Fails(run([](sdpa_params& params) { params.kernel = kUnknown<sdpa_kernel_t>; }), "kernel"));
  EXPECT_TRUE(Fails(run([](sdpa_params& params) { params.qkv_dt = kUnknown<Type>; }), "99"));
  EXPECT_TRUE(Fails(run([](sdpa_params& params) { params.mask_type = kUnknown<mask_type_t>; }), "mask_type"));
  EXPECT_TRUE(
      Fails(run([](sdpa_params& params) { params.dropout_p = 0.5; }), "dropout", status_t::unimplemented));
  EXPECT_TRUE(Near(heads.output, Doubles(heads.output.size(), NAN)));
}

TEST(SdpaEncoderOperator, AttendsWithItsContextsTensors) {
  Heads heads(Type::f32);
  Buffer mask = Buffer::Random(4, Type::f32, kQueries * kKeys);
  auto context = sdpa_encoder_context_t()
                     .set_param("query", heads.q.borrow({kBatch, kHeads, kQueries, kSize}).create())
                     .set_param("key", heads.k.borrow({kBatch, kHeads, kKeys, kSize}).create())
                     .set_param("value", heads.v.borrow({kBatch, kHeads, kKeys, kSize}).create());
  const auto run = [&](sdpa_encoder_context_t with) {
    return sdpa_encoder_operator_t()
        .set_context(with.create())
        .create()
        .set_output("sdpa_output", heads.output.borrow({kBatch, kHeads, kQueries, kSize}).create())
        .execute();
  };
  ASSERT_TRUE(Succeeds(run(context)));
  EXPECT_TRUE(Near(heads.output, heads.Attend(1, [](int, int) { return 0; })));

  EXPECT_FALSE(sdpa_encoder_context_t(context).set_scale(0).create().check());
  EXPECT_FALSE(context.set_scale(0.5).set_is_causal(true).set_has_mask(true).create().check());
  EXPECT_TRUE(Blames("mask"));
  ASSERT_TRUE(Succeeds(run(context.set_param("mask", mask.borrow({kQueries, kKeys}).create()))));
  EXPECT_TRUE(
      Near(heads.output, heads.Attend(0.5, [&](int, int place) { return mask[place] + HideAfter(place); })));
  EXPECT_TRUE(
      Fails(run(sdpa_encoder_context_t(context).set_has_mask(false)), "has_mask", status_t::op_bad_io));
  EXPECT_TRUE(Fails(run(context.set_is_dropout(true)), "dropout", status_t::unimplemented));
}

TEST(CAttention, AlignsTheCausalMaskWithTheNewestKey) {
  Heads heads(Type::f32);
  auto desc = Blank<zendnnl_attention_desc>();
  desc.query = heads.q.view({kBatch, kHeads, kQueries, kSize});
  desc.key = heads.k.view({kBatch, kHeads, kKeys, kSize});
  desc.value = heads.v.view({kBatch, kHeads, kKeys, kSize});
  desc.output = heads.output.view({kBatch, kHeads, kQueries, kSize});
  desc.causal = ZENDNNL_CAUSAL_BOTTOM_RIGHT;
  ASSERT_TRUE(Succeeds(zendnnl_attention(nullptr, &desc)));
  EXPECT_TRUE(Near(heads.output,
                   heads.Attend(0.25, [](int, int place) { return HideAfter(place, kKeys - kQueries); })));
  desc.causal = 3;
  EXPECT_TRUE(Fails(zendnnl_attention(nullptr, &desc), "causal"));
}

TEST(CRotary, TurnsPairsInPlace) {
  for (const bool is_interleaved : {false, true}) {
    const Buffer values(Type::f32, {1, 2, 3, 4}), cos(Type::f32, {0, 1}), sin(Type::f32, {1, 0});
    const zendnnl_rotary_desc desc{sizeof desc,   values.view({4}), values.view({4}),
                                   cos.view({2}), sin.view({2}),    is_interleaved};
    ASSERT_TRUE(Succeeds(zendnnl_rotary(nullptr, &desc)));
    EXPECT_TRUE(Near(values, is_interleaved ? Doubles{-2, 1, 3, 4} : Doubles{-3, 2, 1, 4}));
  }
}

}  // namespace
}  // namespace zendnnl::test
