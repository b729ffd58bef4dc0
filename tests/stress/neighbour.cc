// The archive in one program with another Rust static library, which has its own copy of Rust's runtime.

#include <gtest/gtest.h>

#include <thread>
#include <vector>

#include "rust/cxx.h"
#include "tests/gtest/bridge/bridge.h"
#include "zendnnl.h"

TEST(Neighbour, BothLibrariesComputeAndFailAtOnce) {
  constexpr size_t kSide = 256, kCount = kSide * kSide;
  const std::vector<float> twos(kCount, 2);
  std::vector<float> ours(kCount), theirs(kCount);

  std::thread neighbour([&] {
    const zendnnl::bridge::View view{{twos.data(), kCount}, kSide, kSide, kSide, false};
    zendnnl::bridge::new_context("portable", 2)->repeat_matmul(view, view, {theirs.data(), kCount}, 5);
    EXPECT_THROW(zendnnl::bridge::new_context("no such isa", 2), rust::Error);
  });
  zendnnl_matmul_desc product{};
  product.a = product.b = zendnnl_matrix(twos.data(), ZENDNNL_F32, kSide, kSide);
  product.c = zendnnl_matrix(ours.data(), ZENDNNL_F32, kSide, kSide);
  EXPECT_EQ(zendnnl_matmul(nullptr, &product), ZENDNNL_INVALID);
  product.size = sizeof product;
  EXPECT_EQ(zendnnl_matmul(nullptr, &product), ZENDNNL_OK);
  neighbour.join();

  EXPECT_EQ(ours, std::vector<float>(kCount, 4 * kSide));
  EXPECT_EQ(theirs, ours);
}
