// In a program that uses OpenMP, the C++ API runs on OpenMP's threads.

#include <omp.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

std::set<std::filesystem::path> ThreadIds() {
  return {std::filesystem::directory_iterator("/proc/self/task"), std::filesystem::directory_iterator()};
}

int Threads() { return ThreadIds().size(); }

bool Multiplies(int m = 200, int k = 256, int n = 256, int threads = 0) {
  const std::vector<float> a(m * k, 1), b(k * n, 2);
  std::vector<float> c(m * n);
  lowoha::matmul::matmul_batch_params_t batch;
  lowoha::matmul::matmul_params params;
  params.dtypes.src = params.dtypes.wei = params.dtypes.dst = Type::f32;
  params.num_threads = threads;
  return Succeeds(lowoha::matmul::matmul_direct('r', false, false, m, n, k, 1, a.data(), k, b.data(), n,
                                                nullptr, 0, c.data(), n, true, batch, params)) &&
         std::count(c.begin(), c.end(), 2 * k) == m * n;
}

// Runs `check` as a new program, as libgomp reads its variables when it is loaded and keeps its threads.
template <typename Check>
void ExpectInNewProgram(const Check& check) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(_exit(!check()), testing::ExitedWithCode(0), "");
}

template <typename Check>
bool HoldsInChild(const Check& check) {
  const pid_t child = fork();
  if (child == 0) alarm(50), _exit(!check());
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

int ThreadsOfOwnRegion() {
  int count = 0;
#pragma omp parallel reduction(+ : count)
  ++count;
  return count;
}

cpu_set_t Mask() {
  cpu_set_t mask;
  sched_getaffinity(0, sizeof mask, &mask);
  return mask;
}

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

// The size of the team is the program's, or else the call's, as llama.cpp gives its own regions and ours the
// same.
TEST(OpenMp, KeepsItsTeamBetweenLargeAndSmallProducts) {
  for (const int named : {0, 6}) {
    ExpectInNewProgram([&] {
      omp_set_num_threads(12);
      bool is_right = Multiplies(200, 256, 256, named) && Threads() == (named ? named : 12);
      const auto team = ThreadIds();
      for (const int n : {64, 1024, 128, 2048, 256, 1024})
        is_right &= Multiplies(8, 1024, n, named) && ThreadIds() == team;
      return is_right;
    });
  }
}

TEST(OpenMp, KeepsTheProgramsTeamUnderALowerLimitOfOurs) {
  ExpectInNewProgram([] {
    setenv("ZENDNNL_NUM_THREADS", "2", 1);
    omp_set_num_threads(5);
    ThreadsOfOwnRegion();
    const auto team = ThreadIds();
    return Multiplies() && ThreadsOfOwnRegion() == 5 && ThreadIds() == team;
  });
}

TEST(OpenMp, AChildAndItsChildWorkWhoeverStartedTheParentsTeam) {
  for (const bool is_ours : {true, false}) {
    ExpectInNewProgram([&] {
      setenv("ZENDNNL_NUM_THREADS", "3", 1);
      omp_set_num_threads(3);
      const auto shares_work = [] { return Multiplies() && Threads() == 3; };
      return (is_ours ? shares_work() : ThreadsOfOwnRegion() == 3) && HoldsInChild(shares_work) &&
             HoldsInChild([&] { return HoldsInChild(shares_work); }) && shares_work();
    });
  }
}

TEST(OpenMp, StillServesAProgramThatForksBeforeItHasThreads) {
  ExpectInNewProgram([] {
    omp_set_num_threads(3);
    return HoldsInChild([] { return Multiplies() && ThreadsOfOwnRegion() == 3 && Threads() == 3; });
  });
}

TEST(OpenMp, ItsThreadsSurviveAnyCapOnMemory) {
  if (getenv("ASAN_OPTIONS")) GTEST_SKIP() << "AddressSanitizer cannot run with a limit on the address space";
  const auto survives = [](rlim_t spare) {
    omp_set_num_threads(32);
    ThreadsOfOwnRegion();
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit cap{pages * sysconf(_SC_PAGESIZE) + spare, RLIM_INFINITY};
    // Under the lowest caps the caller may lack its own scratch memory, which is an error and no crash.
    return setrlimit(RLIMIT_AS, &cap) == 0 && (Multiplies(64, 512, 1024) || spare < 12 << 20);
  };
  ExpectInNewProgram([&] {
    for (rlim_t kib = 5 << 10; kib < 40 << 10; kib += kib / 16) {
      if (!HoldsInChild([&] { return survives(kib << 10); })) return false;
    }
    return true;
  });
}

TEST(OpenMp, ItsBindingOfTheMainThreadDoesNotConfineOurOwnThreads) {
  // The new program runs these lines too, bound, so it learns the number from the first.
  setenv("ZENDNNL_TEST_THREADS", std::to_string(zendnnl_context_threads(nullptr)).c_str(), 0);
  setenv("OMP_PROC_BIND", "true", 1);
  ExpectInNewProgram([] {
    const cpu_set_t mask = Mask();
    return zendnnl_context_threads(nullptr) == atoi(getenv("ZENDNNL_TEST_THREADS")) &&
           CPU_COUNT(&mask) == omp_get_place_num_procs(0);
  });
  unsetenv("OMP_PROC_BIND");
}

}  // namespace
}  // namespace zendnnl::test
