// What matmul_direct on constant weights costs beside the Rust call on packed weights, on one thread.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tests/gtest/bridge/bridge.h"
#include "zendnnl.hpp"

namespace {

using zendnnl::common::data_type_t;

constexpr int kCalls = 1000, kRounds = 200;

struct alignas(64) Square {
  float values[128 * 128];
};

template <typename Work>
double MicrosecondsPerCall(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kCalls;
}

// The two take turns, and the best round of each counts.
bool Compare(int side) {
  static Square a, b, c;
  const size_t size = side, count = size * size;
  std::vector<float> expected(count);
  for (size_t i = 0; i < count; ++i) a.values[i] = i % 7 - 3.0f, b.values[i] = i % 11 - 5.0f;
  for (size_t i = 0; i < count * size; ++i)
    expected[i / size] += a.values[i / count * size + i % size] * b.values[i % size * size + i / size % size];

  const auto context = zendnnl::bridge::new_context(zendnnl_context_isa(nullptr), 1);
  const auto from_rust = [&] {
    context->repeat_matmul({{a.values, count}, size, size, size, false},
                           {{b.values, count}, size, size, size, false}, {c.values, count}, kCalls);
  };
  zendnnl::lowoha::matmul::matmul_params params;
  params.dtypes.src = params.dtypes.wei = params.dtypes.dst = data_type_t::f32;
  params.num_threads = 1;
  const auto from_cpp = [&] {
    for (int call = 0; call < kCalls; ++call) {
      matmul_direct('r', false, false, side, side, side, 1, a.values, side, b.values, side, nullptr, 0,
                    c.values, side, true, {}, params);
    }
  };

  double rust = 1e9, cpp = 1e9;
  for (int round = 0; round < 2 * kRounds; ++round) {
    std::fill_n(c.values, count, -1e9f);
    if (round % 2)
      rust = std::min(rust, MicrosecondsPerCall(from_rust));
    else
      cpp = std::min(cpp, MicrosecondsPerCall(from_cpp));
    if (!std::equal(expected.begin(), expected.end(), c.values)) return false;
  }
  std::printf("| %dx%dx%d | %.3f | %.3f | %.3fx |\n", side, side, side, rust, cpp, cpp / rust);
  return true;
}

}  // namespace

int main() {
  std::printf("On %s:\n\n| MxKxN | Rust us | matmul_direct us | ratio |\n|---|---|---|---|\n",
              zendnnl_context_isa(nullptr));
  if (Compare(16) && Compare(32) && Compare(64) && Compare(128)) return EXIT_SUCCESS;
  std::fputs("a result is wrong\n", stderr);
  return EXIT_FAILURE;
}
