// The constants are fitted to an H200, at widths of 192 and 384 with 197 and 12608 tokens.
#include "cuda/mlp/cost.h"

#include <algorithm>
#include <limits>

#include "core/support.h"
#include "cuda/cost/cost.h"

namespace sateen::detail::cuda {
namespace {

// In cycles. Shared memory is the bound: an instruction reads two tokens in each, and then its
// cell.
constexpr double kMlpCellCycles = 16;
constexpr double kMlpRoundCycles = 360;
/// More for each cell, where a stage has only one and no third warpgroup fills in.
constexpr double kMlpLoneCellCycles = 20;
/// Each of an epilogue's instructions, for one element. The products hide almost none of them.
constexpr double kMlpElementCycles = 1.0 / 120;

// In microseconds.
constexpr double kMlpLaunch = 1.35;
constexpr double kMlpTileLatency = 1;
constexpr double kMlpSplit = 0.25;
constexpr double kMlpSplitElement = 1.3e-4;

/// About half of the time of x, the residual and the result is not hidden by any product.
constexpr double kMlpExposedMemory = 0.55;
/// Every tile reads both weights from L2, which has been seen to supply this much.
constexpr double kMlpWeightBytesPerMicrosecond = 5.3e6;

/// Few shapes have been measured, so one launch must win by this factor, although at those the
/// estimates of two launches are already 3 to 11% too low.
constexpr double kMlpMargin = 1.05;

double least_microseconds(const auto& schedules) {
  double least = std::numeric_limits<double>::infinity();
  for (const KernelConfig& schedule : schedules) {
    if (!schedule.reserve) least = std::min(least, schedule.microseconds);
  }
  return least;
}

double tile_cycles(const Mlp& p, const MlpTile& tile, int stage_cells) {
  const bool waits = stage_cells == 1 && (tile.warpgroups == 2 || tile.tokens <= 32);
  const double cell = 2 * (tile.tokens / 2.0 + kMlpCellCycles) + (waits ? kMlpLoneCellCycles : 0);
  // Rounding and storing an element take two more instructions.
  const double activation = tile.round_features() * tile.tokens * kMlpElementCycles *
                            (epilogue_instructions(p.first) + 2);
  const double round = tile.warpgroups * tile.round_cells(p) * cell + activation + kMlpRoundCycles;
  // A bias and a residual are part of the latencies.
  const double finishing = static_cast<double>(p.n) * tile.tokens * kMlpElementCycles *
                           std::max(epilogue_instructions(p.second()) - 4, 0.0);
  return tile.rounds(p) * round + finishing;
}

}  // namespace

double estimate_microseconds(const Gpu& gpu, const Mlp& p, const MlpTile& tile, int stage_cells) {
  const Costs& c = costs_of(gpu);
  const std::int64_t tiles = ceil_div(p.m, tile.tokens);
  const auto waves =
      static_cast<double>(ceil_div(tiles, usable_multiprocessors(gpu, tile.splits) / tile.splits));

  double latency = kMlpTileLatency;
  if (tile.splits > 1) {
    latency = std::max(latency, kMlpSplit * (tile.splits - 1) +
                                    kMlpSplitElement * static_cast<double>(p.n) * tile.tokens);
  }
  const double weights = static_cast<double>(p.first.b.sparse->bytes + p.down.sparse->bytes) *
                         static_cast<double>(tiles) / kMlpWeightBytesPerMicrosecond;
  const double work =
      std::max(waves * (tile_cycles(p, tile, stage_cells) / c.wgmma_clock + latency), weights);

  double bytes =
      distinct_bytes(p.first.a, p.m, p.first.k, {}) + distinct_bytes(p.outputs[0], p.m, p.n, {});
  for (const Matrix& operand : p.operands) bytes += distinct_bytes(operand, p.m, p.n, {});
  // Clusters are not persistent, so each wave of them starts anew.
  return kMlpLaunch * (tile.splits > 1 ? waves : 1) + work +
         kMlpExposedMemory * bytes / c.bytes_per_microsecond;
}

bool prefers_one_launch(const Gpu& gpu, const Mlp& p) {
  const std::vector<MlpSchedule> schedules = mlp_schedules(gpu, p);
  return !schedules.empty() && kMlpMargin * least_microseconds(schedules) <
                                   least_microseconds(all_schedules(gpu, p.first)) +
                                       least_microseconds(all_schedules(gpu, p.second()));
}

}  // namespace sateen::detail::cuda
