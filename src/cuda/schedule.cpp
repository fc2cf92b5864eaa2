#include "cuda/schedule.h"

#include "core/support.h"

namespace sateen::detail::cuda {

bool needs_wide_indices(const Problem& problem) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 30;
  constexpr int kSmallestTile = 16;
  const std::int64_t tiles = problem.batch.product() * ceil_div(problem.m, kSmallestTile) *
                             ceil_div(problem.n, kSmallestTile);
  return std::max({problem.m, problem.n, problem.k, tiles}) >= kLimit;
}

std::vector<Schedule> all_schedules(const Gpu& gpu, const Problem& problem) {
  std::vector<Schedule> schedules;
  add_wgmma_schedules(gpu, problem, schedules);
  add_fma_schedules(gpu, problem, schedules);
  return schedules;
}

}  // namespace sateen::detail::cuda
