// In a program that uses OpenMP, the C++ API runs on OpenMP's threads.

#include <omp.h>

#include <filesystem>

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

ptrdiff_t Threads() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

TEST(OpenMp, ProvidesEveryThread) {
  DirectMatmul call(200, 256, 256);
  const Doubles expected = call.PlainProduct();
  for (const int threads : {1, 3}) {
    omp_set_num_threads(threads);
    ASSERT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, expected));
    EXPECT_EQ(Threads(), threads);
  }

#pragma omp parallel firstprivate(call)
  {
    call.c.Set(0, NAN);
    EXPECT_TRUE(Succeeds(call.Run()));
    EXPECT_TRUE(Near(call.c, expected));
  }
  EXPECT_EQ(Threads(), 3);
}

}  // namespace
}  // namespace zendnnl::test
