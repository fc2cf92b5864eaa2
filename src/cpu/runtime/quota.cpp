#include "cpu/runtime/quota.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>

#include "core/support.h"

namespace sateen::detail::cpu {
namespace {

/// INT_MAX if the group has no limit. Version 2 has both numbers in one file.
int quota_of(const std::filesystem::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<std::int64_t>(ceil_div(quota, period), INT_MAX));
}

}  // namespace

std::optional<int> core_quota(const std::filesystem::path& root) {
  int least = INT_MAX;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string name;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, name)) {
    if (!controllers.empty() && concat(',', controllers, ',').find(",cpu,") == std::string::npos)
      continue;
    // A container often has its own group mounted as the top one, so each level is tried.
    std::filesystem::path group = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    least = std::min(least, quota_of(group));
    for (const auto& level : std::filesystem::path(name).relative_path())
      least = std::min(least, quota_of(group /= level));
  }
  return least < INT_MAX ? std::optional(least) : std::nullopt;
}

}  // namespace sateen::detail::cpu
