// The thread count, and the sharing of tasks.
#include <gtest/gtest.h>
#include <omp.h>

#include <atomic>
#include <cfenv>
#include <new>
#include <vector>

#include "cpu/runtime/threads.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

TEST(CpuThreads, TheSettingIsSateensAlone) {
  const int openmp = omp_get_max_threads();
  set_num_threads(openmp + 1);
  EXPECT_EQ(omp_get_max_threads(), openmp);
  EXPECT_THROW(set_num_threads(-1), ValueError);
  EXPECT_THROW(set_num_threads(1'000'000), ValueError);
  EXPECT_EQ(num_threads(), openmp + 1);
  set_num_threads(0);
  EXPECT_EQ(num_threads(), openmp);
}

TEST(CpuThreads, AnExceptionReachesTheCaller) {
  EXPECT_THROW(in_parallel(3, 10, [](Tasks&) { throw std::bad_alloc(); }), std::bad_alloc);
}

TEST(CpuThreads, EachTaskIsTakenOnce) {
  for (const int count : {0, 2, 1000}) {
    std::vector<std::atomic<int>> taken(count);
    in_parallel(5, count, [&](Tasks& tasks) {
      if (tasks.thread() % 2 == 1) return;  // As if OpenMP had not granted it.
      while (const auto task = tasks.take()) ++taken.at(*task);
    });
    for (const auto& times : taken) ASSERT_EQ(times, 1);
  }
}

TEST(CpuThreads, WorkRunsInTheCallersFloatingPointMode) {
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    in_parallel(3, 0, [mode](Tasks&) { EXPECT_EQ(std::fegetround(), mode); });
  }
}

}  // namespace
}  // namespace sateen::detail::cpu
