#include "cuda/schedule.h"

#include "core/support.h"
#include "cuda/layout.h"

namespace sateen::detail::cuda {

namespace {

bool has_column_major_result(const Problem& problem) {
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
    if (problem.program.results[i].reduction != Reduction::none) continue;
    const Matrix& output = problem.outputs[i];
    return output.column_stride != 0 && is_column_major(output);
  }
  return false;
}

}  // namespace

std::int64_t divide_into_units(Schedule& s, const Problem& problem, int rows, int columns) {
  s.unit_rows = ceil_div(problem.m, rows);
  s.unit_columns = ceil_div(problem.n, columns);
  // A wave of blocks covers about 2048 by 2048 of the result: the square that reads least.
  s.band = std::min<std::int64_t>(s.unit_rows, 2048 / rows);
  const std::int64_t units = s.unit_rows * s.unit_columns * problem.batch.product();
  // Half of what 32 bits hold, so that a step past the end does not wrap.
  s.wide_indices = std::max({problem.m, problem.parts * problem.n, problem.k, units}) >= 1 << 30;
  return units;
}

Feed choose_feed(const Problem& p, int side,
                 bool (*fits)(const Matrix&, std::int64_t, const Dims&)) {
  const Matrix& matrix = side == 0 ? p.a : p.b;
  // In a transposed b, each part would have to start on a multiple of 16 bytes.
  const bool parts_aligned = side == 0 || p.parts == 1 || p.n % 8 == 0;
  Feed feed;
  feed.transposed = p.k > 1 && is_column_major(matrix) && parts_aligned;
  feed.relayout = feed.transposed
                      ? !fits(transposed(matrix), side == 0 ? p.m : p.parts * p.n, p.batch)
                      : !fits(matrix, p.k, p.batch);
  return feed;
}

std::vector<Schedule> all_schedules(const Gpu& gpu, const Problem& problem) {
  const Problem turned = problem.parts == 1 ? swapped(problem) : Problem{};
  const bool turn = problem.parts == 1 && has_column_major_result(problem);
  const Oriented best{turn ? turned : problem, turn};

  std::vector<Schedule> schedules;
  add_wgmma_schedules(gpu, best, problem.parts == 1 ? &turned : nullptr, schedules);
  // Where wgmma reads a lone product in place it is always near the best, and leaving the other
  // families out bounds the kernels that a layer compiles.
  const bool settled = problem.batch.empty() && std::min(problem.n, problem.k) >= 16 &&
                       std::ranges::any_of(schedules, [](const Schedule& s) {
                         return !s.reserve && !s.feeds[0].relayout && !s.feeds[1].relayout;
                       });
  const std::size_t others = schedules.size();
  add_mma_schedules(gpu, best, schedules);
  add_fma_schedules(gpu, best, schedules);
  add_direct_schedules(gpu, best, schedules);
  for (std::size_t i = others; settled && i < schedules.size(); ++i) schedules[i].reserve = true;
  return schedules;
}

}  // namespace sateen::detail::cuda
