// The C API's KV cache: appending to its pages, and attention over them.

#include <algorithm>

#include "tests/gtest/api/support.h"

namespace zendnnl::test {
namespace {

constexpr int kHeads = 4, kKeyHeads = 2, kSize = 64, kPages = 7, kPageTokens = 16, kBefore = 20;
// A whole prompt, one token of decoding, and the last piece of a prompt.
constexpr int kSequences = 3, kLengths[] = {19, 40, 5}, kStarts[] = {0, 19, 20, 23}, kQueries = 23,
              kKeys = 64;
constexpr int kTable[kSequences][3] = {{5, 2, -1}, {0, 6, 3}, {1, -1, -1}};

// Keys or values that both formats hold exactly. Each head of each token has a scale of its own.
Buffer Tokens(unsigned seed) {
  const Buffer codes = Buffer::Random(seed, Type::s8, kKeyHeads * kKeys * kSize);
  return {Type::f32, Tabulate(kKeyHeads * kKeys, kSize, [&](int row, int col) {
            return (col % 32 == 5 ? 127 : std::max(codes[row * kSize + col], -127.0)) / (64 << row % 3);
          })};
}

class CCache : public testing::TestWithParam<zendnnl_data_type> {
 protected:
  CCache() {
    for (int sequence = 0, token = 0; sequence < kSequences; ++sequence) {
      for (int key = 0; key < kLengths[sequence]; ++key)
        slots.Set(token++, kTable[sequence][key / kPageTokens] * kPageTokens + key % kPageTokens);
    }
    append.key = k.view({1, kKeyHeads, kKeys, kSize}), append.value = v.view({1, kKeyHeads, kKeys, kSize});
    append.slots = slots.view({kKeys});
    append.key_cache = attention.key = Pages(key_cache),
    append.value_cache = attention.value = Pages(value_cache);
    if ((append.has_dynamic_scales = GetParam() == ZENDNNL_S8)) {
      append.key_scales = attention.key_scales = key_scales.view({kPages, kKeyHeads, kPageTokens});
      append.value_scales = attention.value_scales = value_scales.view({kPages, kKeyHeads, kPageTokens});
    }
    attention.query = q.view({1, kHeads, kQueries, kSize}),
    attention.output = output.view({1, kHeads, kQueries, kSize});
    attention.log_sum_exp = log_sum_exp.view({1, kHeads, kQueries});
    attention.query_starts = starts.view({kSequences + 1}),
    attention.key_lengths = lengths.view({kSequences});
    attention.block_table = table.view({kSequences, 3});
    attention.sinks = sinks.view({kHeads}), attention.alibi_slopes = slopes.view({kHeads}),
    attention.soft_cap = 3;
    attention.window_alignment = ZENDNNL_CAUSAL_BOTTOM_RIGHT, attention.window[0] = kBefore;
  }

  static zendnnl_tensor Pages(const Buffer& bytes) {
    return {bytes.data(), GetParam(), 4, {kPages, kKeyHeads, kPageTokens, kSize}, {}};
  }

  // Adds a query's result and its logarithm. Its sequence starts at the token `first`.
  void Attend(int head, int query, int first, int position, Doubles& results, Doubles& logarithms) const {
    const size_t start = (head / (kHeads / kKeyHeads) * kKeys + first) * kSize;
    const Doubles dots =
        Product(1, kSize, position + 1, Stored(q, kSize, false, (head * kQueries + query) * kSize),
                Stored(k, kSize, true, start));
    const auto weight = [&](int, int key) {
      return position - key > kBefore
                 ? 0
                 : std::exp(3 * std::tanh(dots[key] / 8 / 3) - slopes[head] * (position - key));
    };
    double total = std::exp(sinks[head]);
    for (int key = 0; key <= position; ++key) total += weight(0, key);
    for (const double sum : Product(1, position + 1, kSize, weight, Stored(v, kSize, false, start)))
      results.push_back(sum / total);
    logarithms.push_back(std::log(total));
  }

  static constexpr int kRows = kPages * kKeyHeads * kPageTokens;
  const Buffer q = Buffer::Random(1, Type::f32, kHeads * kQueries * kSize), k = Tokens(2), v = Tokens(3);
  const Buffer sinks{Type::f32, {-1, 0, 2, 0.5}}, slopes{Type::f32, {0.5, 0.25, 0.125, 0}};
  Buffer key_cache{Type::u8, kRows * kSize / 32 * 34}, value_cache = key_cache;
  Buffer key_scales{Type::f32, kRows}, value_scales = key_scales;
  Buffer slots{Type::s32, kKeys},
      table{Type::s32, Tabulate(kSequences, 3, [](int i, int j) { return kTable[i][j]; })};
  Buffer starts{Type::s32, Doubles(kStarts, std::end(kStarts))},
      lengths{Type::s32, Doubles(kLengths, std::end(kLengths))};
  Buffer output{Type::f32, q.size()}, log_sum_exp{Type::f32, kHeads * kQueries};
  zendnnl_append_desc append = Blank<zendnnl_append_desc>();
  zendnnl_attention_desc attention = Blank<zendnnl_attention_desc>();
};

TEST_P(CCache, ServesARaggedBatchFromScatteredPages) {
  ASSERT_TRUE(Succeeds(zendnnl_append(nullptr, &append)));
  ASSERT_TRUE(Succeeds(zendnnl_attention(nullptr, &attention)));
  Doubles results, logarithms;
  for (int head = 0; head < kHeads; ++head) {
    for (int sequence = 0, first = 0; sequence < kSequences; first += kLengths[sequence++]) {
      for (int query = kStarts[sequence]; query < kStarts[sequence + 1]; ++query)
        Attend(head, query, first, kLengths[sequence] - (kStarts[sequence + 1] - query), results, logarithms);
    }
  }
  EXPECT_TRUE(Near(output, results, 1e-5));
  EXPECT_TRUE(Near(log_sum_exp, logarithms, 1e-5));
}

TEST_P(CCache, AppendsNothingIfItRefusesOrSkips) {
  const auto run = [&](void (*change)(zendnnl_append_desc&)) {
    zendnnl_append_desc desc = append;
    return change(desc), zendnnl_append(nullptr, &desc);
  };
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.value_cache = desc.key_cache; }), "overlap"));
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.value.shape[3] = 32; }), "value"));
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.key_cache.shape[3] = 48; }), "key"));
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.slots = {}; }), "slots"));
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.value_cache = {}; }), "value cache"));
  slots.Set(kKeys - 1, kPages * kPageTokens);
  EXPECT_TRUE(Fails(zendnnl_append(nullptr, &append), "slot 63"));
  for (int token = 0; token < kKeys; ++token) slots.Set(token, -1);
  EXPECT_TRUE(Succeeds(zendnnl_append(nullptr, &append)));
  for (const Buffer* cache : {&key_cache, &value_cache})
    EXPECT_TRUE(Near(*cache, Doubles(cache->size(), 255)));
  EXPECT_TRUE(Near(key_scales, Doubles(kRows, NAN)));
}

TEST_P(CCache, AttentionWritesNothingIfItRefuses) {
  const auto run = [&](void (*change)(zendnnl_attention_desc&)) {
    zendnnl_attention_desc desc = attention;
    return change(desc), zendnnl_attention(nullptr, &desc);
  };
  EXPECT_TRUE(
      Fails(run([](auto& desc) { desc.window_alignment = ZENDNNL_CAUSAL_NONE; }), "window_alignment"));
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.window[1] = -1; }), "window"));
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.soft_cap = -1; }), "soft cap"));
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.sinks.shape[0] = 3; }), "sinks"));
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.log_sum_exp.data = desc.output.data; }), "overlap"));
  EXPECT_TRUE(Fails(run([](auto& desc) { desc.key_lengths.data = desc.log_sum_exp.data; }), "overlap"));
  const auto with = [&](Buffer& list, int index, int value) {
    const double old = list[index];
    list.Set(index, value);
    const zendnnl_status status = zendnnl_attention(nullptr, &attention);
    return list.Set(index, old), status;
  };
  EXPECT_TRUE(Fails(with(starts, 2, 18), "query start 2"));
  EXPECT_TRUE(Fails(with(lengths, 1, 49), "key length 1"));
  EXPECT_TRUE(Fails(with(table, 6, kPages), "block table"));
  EXPECT_TRUE(Near(output, Doubles(output.size(), NAN)));
  EXPECT_TRUE(Near(log_sum_exp, Doubles(log_sum_exp.size(), NAN)));
}

INSTANTIATE_TEST_SUITE_P(Formats, CCache, testing::Values(ZENDNNL_Q8_0, ZENDNNL_S8));

}  // namespace
}  // namespace zendnnl::test
