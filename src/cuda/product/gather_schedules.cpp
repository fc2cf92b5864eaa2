// The ways to run kernels/gather_kernel.cuh.
#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/product/schedule.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

struct Tile {
  int rows;
  int columns;
  /// As many as have registers for two steps of the sparse rows.
  int most_warps;
};

constexpr std::array kTiles = {Tile{64, 16, 8}, Tile{64, 8, 8}, Tile{32, 16, 16}, Tile{32, 8, 16},
                               Tile{16, 8, 16}};
constexpr std::array kSplits = {1, 2, 4, 8, 16};

/// The kernel is bound by the cache lines that its gathers touch, by their latency, or by memory.
double estimate(const Gpu& gpu, const Product& p, const Tile& tile, const Schedule& s) {
  const Costs& c = costs_of(gpu);
  const auto tokens = static_cast<double>(std::min<std::int64_t>(p.n, tile.columns));
  const double lines = is_column_major(p.b) ? tokens / 2 : tokens;
  const double step =
      (9.0 * tile.rows / 16 + c.gather_line_cycles * lines + c.gather_step_cycles) / 1755;
  const double finish = tile.rows * tile.columns * (12 + epilogue_instructions(p)) / (128 * 1755);
  const std::int64_t blocks = ceil_div(s.launch.grid[0], gpu.multiprocessors);
  const auto waves = static_cast<double>(ceil_div(blocks * s.splits, tile.rows > 32 ? 8 : 16));
  const double alone = c.gather_latency * static_cast<double>(ceil_div(steps_of(p), s.splits)) +
                       4 * finish + 0.03 * s.splits;
  return c.gather_launch +
         soft_max(static_cast<double>(blocks) * (static_cast<double>(steps_of(p)) * step + finish),
                  waves * alone, memory_microseconds(c, p));
}

}  // namespace

void add_gather_schedules(const Gpu& gpu, Oriented best, std::vector<Schedule>& schedules) {
  const Product& p = best.problem;
  if (gpu.architecture < 80 || std::abs(p.b.column_stride) >= 1 << 30) return;
  for (const Tile& tile : kTiles) {
    Schedule s;
    divide_into_units(s, p, tile.rows, tile.columns);
    // A sparse result is written 16 columns at a time.
    if (tile.columns < 16 && has_sparse_output(p)) continue;
    if (s.wide_indices || !shares_gather(p, tile.rows)) continue;
    s.folder = "sparse";
    s.family = "gather";
    s.swapped = best.swapped;
    s.settings = {{"kFragments", tile.rows / 16}, {"kTokens", tile.columns}, {"kStagingDepth", 1}};
    s.ports = choose_ports(p, {.early = 1});
    s.warp_columns = 16;
    s.unit_width = tile.columns;
    s.most_threads = 32 * tile.most_warps;
    const auto blocks = static_cast<unsigned>(s.unit_rows * s.unit_columns * p.batch.product());
    for (const int splits : kSplits) {
      if (splits > std::min<std::int64_t>(tile.most_warps, steps_of(p))) break;
      s.variant = concat(tile.rows, "x", tile.columns, splits > 1 ? concat("-split", splits) : "");
      s.splits = splits;
      s.launch = {{blocks, 1, 1}, 32 * splits, 4 * tile.rows * s.warp_columns * (splits - 1)};
      s.microseconds = estimate(gpu, p, tile, s);
      schedules.push_back(s);
    }
  }
}

}  // namespace sateen::detail::cuda
