// The tiles of kernels/mma_kernel.cuh.
#include "core/support.h"
#include "cuda/cost.h"
#include "cuda/layout.h"
#include "cuda/ports.h"

namespace sateen::detail::cuda {
namespace {

struct Tile {
  int warps_down;
  int warps_across;
  int warp_rows;
  int warp_columns;
  int stages;
  /// The share of the multiprocessor's mma.sync peak that it reaches.
  double efficiency;
};

// Each fits the 99 KB that a block gets on Ada. The last two are for a few tokens, whose weight
// needs many bytes in flight, and for batches of small matrices, which need many blocks.
constexpr std::array kTiles = {Tile{2, 2, 64, 64, 3, 0.62}, Tile{2, 2, 64, 32, 3, 0.52},
                               Tile{2, 2, 32, 32, 4, 0.4}, Tile{1, 2, 16, 16, 8, 0.15},
                               Tile{1, 1, 32, 32, 2, 0.2}};

bool fits_copies(const Matrix& matrix, std::int64_t columns, const Dims& /*batch*/) {
  return has_aligned_rows(matrix, columns, 16);
}

void add_tile(const Gpu& gpu, Oriented oriented, const Tile& tile,
              std::vector<Schedule>& schedules) {
  const Problem& p = oriented.problem;
  Schedule s;
  s.warp_columns = std::max(16, tile.warp_columns / p.parts / 16 * 16);
  const int warps = tile.warps_down * tile.warps_across;
  const int rows = tile.warps_down * tile.warp_rows;
  const int columns = tile.warps_across * s.warp_columns * p.parts;
  const int shared = tile.stages * (rows + columns) * 128;
  const std::int64_t units = divide_into_units(s, p, rows, columns / p.parts);
  s.family = "mma";
  s.variant = concat(rows, "x", tile.warps_across * tile.warp_columns);
  if (shared > gpu.shared_bytes || units >= std::int64_t{1} << 31) return;

  s.swapped = oriented.swapped;
  s.settings = {{"kWarpsDown", tile.warps_down},
                {"kWarpsAcross", tile.warps_across},
                {"kFragments", tile.warp_rows / 16},
                {"kStages", tile.stages},
                {"kStagingDepth", 2}};
  s.feeds = {choose_feed(p, 0, fits_copies), choose_feed(p, 1, fits_copies)};
  s.ports = choose_ports(p, {.staged = shared / (2 * warps * kernels::slab_bytes(s.warp_columns))});
  s.launch = {{static_cast<unsigned>(units), 1, 1}, 32 * warps, shared};

  // A multiprocessor does 1024 16-bit products a cycle, or twice that on Hopper; half in tf32.
  const auto steps = static_cast<double>(ceil_div(p.k * size_of(p.a.dtype), 128));
  const double step = rows * columns / (gpu.has_wgmma() ? 32.0 : 16.0) / tile.efficiency / 1700;
  const double finish = rows * columns * (4 + epilogue_instructions(p)) / (128.0 * 1700);
  const std::int64_t blocks = ceil_div(units, gpu.multiprocessors);
  const auto waves = static_cast<double>(ceil_div(blocks, gpu.shared_bytes / shared));
  const double latency = 1.2 + steps * std::max(0.7 / (tile.stages - 1), 0.2);
  s.microseconds = relayout_microseconds(p, s) + 1.2 +
                   soft_max(static_cast<double>(blocks) * (steps * step + finish), waves * latency,
                            memory_microseconds(p));
  schedules.push_back(std::move(s));
}

}  // namespace

void add_mma_schedules(const Gpu& gpu, Oriented best, std::vector<Schedule>& schedules) {
  const Problem& p = best.problem;
  if (gpu.architecture < 80 || p.k == 0 || (p.a.dtype == DType::float32 && !p.tf32)) return;
  for (const Tile& tile : kTiles) add_tile(gpu, best, tile, schedules);
}

}  // namespace sateen::detail::cuda
