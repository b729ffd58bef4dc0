// The arguments of matmul_direct as fields, so that a test can change one.

#pragma once

#include "tests/gtest/api/support.h"

namespace zendnnl::test {

struct DirectMatmul {
  // Dense and random.
  DirectMatmul(int rows, int depth, int cols, Type src = Type::f32, Type wei = Type::f32,
               Type dst = Type::f32, unsigned seed = 0)
      : m(rows),
        k(depth),
        n(cols),
        a(Buffer::Random(seed + 1, src, m * k)),
        b(Buffer::Random(seed + 2, wei, k * n)),
        c(dst, m * n) {}

  status_t Run() {
    params.dtypes = {a.type(), b.type(), c.type(), bias.type(), params.dtypes.compute};
    return lowoha::matmul::matmul_direct(
        layout, trans_a, trans_b, m, n, k, alpha, a.data(), lda, weights ? weights : b.data(), ldb,
        bias.size() ? bias.data() : nullptr, beta, c.data(), ldc, is_const, batch, params);
  }

  void TransposeB() {
    trans_b = true;
    ldb = k;
  }

  Element A() const { return Stored(a, lda, trans_a); }
  Element B() const { return Stored(b, ldb, trans_b); }
  Doubles PlainProduct() const { return Product(m, k, n, A(), B()); }

  int m, k, n;
  Buffer a, b, c, bias{Type::none, 0};
  // In the place of b.
  const void* weights = nullptr;
  char layout = 'r';
  bool trans_a = false, trans_b = false, is_const = true;
  int lda = k, ldb = n, ldc = n;
  float alpha = 1, beta = 0;
  lowoha::matmul::matmul_batch_params_t batch;
  lowoha::matmul::matmul_params params;
};

// GGML's Q8_0 blocks for `n` rows of `k` weights. No scale fits bf16.
struct Blocks {
  Blocks(unsigned seed, int k, int n)
      : depth(k), codes(Buffer::Random(seed, Type::s8, k * n)), scales(Type::f16, k * n / 32) {
    for (size_t block = 0; block < scales.size(); ++block) {
      scales.Set(block, (1025 + 2 * (block % 500)) * 0x1p-17);
      bytes.insert(bytes.end(), scales.data(block), scales.data(block + 1));
      bytes.insert(bytes.end(), codes.data(32 * block), codes.data(32 * block + 32));
    }
  }

  Element Weights() const {
    return [this](int row, int col) { return codes[col * depth + row] * scales[(col * depth + row) / 32]; };
  }

  int depth;
  Buffer codes, scales;
  std::vector<uint8_t> bytes;
};

// 4-bit weights in groups of 128, of which the last is short. Every sum is exact in f32.
struct ShortGroups : DirectMatmul {
  static constexpr int kSize = 128, kDepths[] = {576, 960, 2880};

  explicit ShortGroups(int depth) : DirectMatmul(3, depth, 20, Type::f32, Type::s4) {
    a = Buffer(Type::f32,
               Tabulate(m, k, [](int i, int j) { return j % kSize == 5 ? 127 : (i + j) % 9 - 4; }));
    params.quant_params.wei_scale = {scales.data(), Type::f32, {groups, n}};
    params.group_size = kSize;
  }

  Doubles Expected() const {
    return Product(m, k, n, A(), [this](int i, int j) { return B()(i, j) * scales[i / kSize * n + j]; });
  }

  int groups = (k + kSize - 1) / kSize;
  Buffer scales{Type::f32, Tabulate(groups, n, [](int i, int j) { return 1 + (i + j) % 5; })};
};

// Floats that dynamic quantisation to s8 keeps exactly, in groups of any multiple of 32.
inline Buffer Quantizable(unsigned seed, Type type, size_t count) {
  const Buffer codes = Buffer::Random(seed, Type::s8, count);
  Buffer values(type, count);
  for (size_t i = 0; i < count; ++i) values.Set(i, (i % 32 == 5 ? 127 : std::max(codes[i], -127.0)) / 64);
  return values;
}

}  // namespace zendnnl::test
