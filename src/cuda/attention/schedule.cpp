#include "cuda/attention/schedule.h"

#include <bit>

#include "core/support.h"
#include "cuda/kernels/quant/code_layout.h"

namespace sateen::detail::cuda {
namespace {

/// Half of what 32 bits hold, so that a step past the end does not wrap.
constexpr std::int64_t kMaxUnits = (1 << 30) - 1;

/// As in the tuning key.
std::int64_t bucket(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

}  // namespace

std::int64_t AttentionSchedule::units(const Attention& problem) const {
  return ceil_div(problem.m, rows) * problem.batch.product() / heads_together(problem)
         << split_bits;
}

int heads_together(const Attention& problem) {
  return problem.outputs[0].rounding && problem.n % kernels::TokenLayout::kBlock != 0 ? 2 : 1;
}

std::vector<int> key_splits(const Gpu& gpu, const Attention& problem, int rows) {
  // A share has at least 64 keys, and the shares no more than 256 rows for each multiprocessor.
  constexpr std::int64_t kFewestKeys = 64;
  const std::int64_t keys = problem.keys > 256 ? bucket(problem.keys) : 0;
  const std::int64_t all_rows = round_up(bucket(problem.m), rows) * bucket(problem.batch.product());
  std::vector<int> splits = {0};
  for (int bits = 1; keys >> bits >= kFewestKeys && all_rows <= 256 * gpu.multiprocessors >> bits;
       ++bits) {
    splits.push_back(bits);
  }
  return splits;
}

Attention without_epilogue(Attention problem) {
  problem.program = {.code = {{.op = Op::product, .args = {}}}, .results = {{}}};
  problem.operands.clear();
  problem.scalars.clear();
  problem.indices.clear();
  problem.outputs = {Matrix()};
  return problem;
}

void add_schedule(AttentionSchedule schedule, const Attention& problem,
                  std::vector<AttentionSchedule>& schedules) {
  if (schedule.units(problem) > kMaxUnits) return;
  schedule.folder = "attention";
  schedule.variant = concat(schedule.rows, "x", schedule.keys, schedule.whole_row ? "-whole" : "",
                            schedule.variant);
  if (schedule.split_bits > 0) schedule.variant += concat("-split", 1 << schedule.split_bits);
  schedules.push_back(std::move(schedule));
}

std::vector<AttentionSchedule> attention_schedules(const Gpu& gpu, const Attention& problem) {
  std::vector<AttentionSchedule> schedules;
  add_wgmma_schedules(gpu, problem, schedules);
  if (!problem.outputs[0].rounding) add_warp_schedules(gpu, problem, schedules);
  if (schedules.empty()) {
    throw ValueError(concat("attention: there are ", problem.m * problem.batch.product(),
                            " queries in all, and a launch can have only ", kMaxUnits,
                            " tiles of them; divide the batch"));
  }
  return schedules;
}

}  // namespace sateen::detail::cuda
