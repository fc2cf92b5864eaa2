// The tiles of kernels/winograd_kernel.cuh.
#include "core/support.h"
#include "cuda/conv/routes.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

struct Tile {
  /// Of 2x2 results.
  int tiles;
  int filters;
  int blocks_per_multiprocessor;
  /// For a step of channels.
  double Costs::*float32_microseconds;
  double Costs::*half_microseconds;
};

constexpr std::array kTiles = {
    Tile{16, 32, 2, &Costs::winograd_16x32, &Costs::winograd_half_16x32},
    Tile{32, 32, 1, &Costs::winograd_32x32, &Costs::winograd_half_32x32},
    Tile{32, 64, 1, &Costs::winograd_32x64, &Costs::winograd_half_32x64}};
constexpr std::array kSplits = {1, 2, 3, 4, 6, 8};
constexpr int kThreads = 256;

double estimate(const Gpu& gpu, const Product& p, const Tile& tile, const Schedule& s,
                std::int64_t steps) {
  const Costs& c = costs_of(gpu);
  const double step =
      p.a.dtype == DType::float32 ? c.*tile.float32_microseconds : c.*tile.half_microseconds;
  const double finish =
      tile.tiles * tile.filters * (1 + epilogue_instructions(p) / 30) / c.winograd_finished_tiles;
  const auto blocks =
      static_cast<double>(ceil_div(s.launch.grid[0], usable_multiprocessors(gpu, s.splits)));
  const double work = static_cast<double>(ceil_div(steps, s.splits)) * step + finish;
  return c.winograd_launch + (s.splits > 1 ? c.winograd_split : 0) +
         soft_max(blocks * work, c.winograd_passes * memory_microseconds(c, p));
}

}  // namespace

void add_winograd_schedules(const Gpu& gpu, Oriented oriented, std::vector<Schedule>& schedules) {
  const Product& p = oriented.problem;
  const std::int64_t steps = p.k / p.conv->taps() * size_of(p.a.dtype) / kernels::kWinogradLine;
  // The kernel's rows are the tiles of all images.
  Product tiled = p;
  tiled.m =
      p.batch[Convolution::kImages] * ceil_div(p.batch[Convolution::kHeight], 2) * ceil_div(p.m, 2);
  tiled.batch = {p.batch[Convolution::kGroups]};

  for (const Tile& tile : kTiles) {
    Schedule s;
    s.folder = "conv";
    s.family = "winograd";
    s.settings = {{"kTiles", tile.tiles},
                  {"kFilters", tile.filters},
                  {"kSplitK", gpu.has_clusters()},
                  {"kVectorsA", p.conv->channels % 2 == 0 && has_aligned_rows(p.a, 2, 4)}};
    s.ports = choose_ports(p, {.elementwise = true});
    s.warp_columns = 1;
    s.fixed_axes = 1 << Convolution::kImages | 1 << Convolution::kHeight;
    s.blocks_per_multiprocessor = tile.blocks_per_multiprocessor;
    const std::int64_t units = divide_into_units(s, tiled, tile.tiles, tile.filters);
    const int stage =
        kernels::kWinogradPositions * (tile.tiles + tile.filters) * kernels::kWinogradLine;
    const int shared = 2 * stage + 8 * kThreads / 32;
    for (const int splits : kSplits) {
      if (shared > gpu.shared_bytes || units * splits >= std::int64_t{1} << 31) break;
      if (splits > 1 && (splits > steps || !gpu.has_clusters())) break;
      s.variant = concat(tile.tiles, "x", tile.filters, splits > 1 ? concat("-split", splits) : "");
      s.splits = splits;
      s.launch = {{static_cast<unsigned>(units * splits), 1, 1}, kThreads, shared, splits};
      s.microseconds = estimate(gpu, p, tile, s, steps);
      schedules.push_back(s);
    }
  }
}

}  // namespace sateen::detail::cuda
