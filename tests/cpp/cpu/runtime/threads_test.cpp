// The thread count, and the sharing of tasks.
#include <gtest/gtest.h>
#include <omp.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <fstream>
#include <map>
#include <new>
#include <vector>

#include "cpu/runtime/quota.h"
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

std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  const auto root = std::filesystem::temp_directory_path() / ("quota" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  const std::optional<int> quota = core_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuThreads, TheTightestQuotaOfEitherVersionIsRoundedUp) {
  EXPECT_EQ(quota_with({}), std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}),
            std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/own"},
                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000"},
                        {"sys/fs/cgroup/pod/own/cpu.max", "800000 100000"}}),
            3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            1);
}

}  // namespace
}  // namespace sateen::detail::cpu
