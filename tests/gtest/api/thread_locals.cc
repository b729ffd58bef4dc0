// A host with more thread-locals than a worker's stack, out of which glibc takes them.

#include <filesystem>

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

thread_local volatile char ballast[3 << 20];

TEST(LargeThreadLocals, LeaveTheWorkersTheirStacks) {
  ballast[0] = 1;
  setenv("ZENDNNL_NUM_THREADS", "2", 1);
  DirectMatmul call(128, 256, 256);
  ASSERT_TRUE(Succeeds(call.Run()));
  EXPECT_TRUE(Near(call.c, call.PlainProduct()));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}), 2);
}

}  // namespace
}  // namespace zendnnl::test
