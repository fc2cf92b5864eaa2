// The tiles of kernels/fma_kernel.cuh, which runs every problem on every GPU.
#include "core/support.h"
#include "cuda/cost/constants.h"
#include "cuda/epilogue/ports.h"
#include "cuda/product/schedule.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

struct Tile {
  int warps_down;
  int warps_across;
  int warp_rows;
  int warp_columns;
  int step;
  int blocks_per_multiprocessor;
  /// The share of the multiprocessor's peak that it reaches.
  double Costs::*efficiency;
  /// Warps that divide k.
  int warps_deep = 1;
};

// A thread of the first holds 8x16 sums and reads 24 values for each 128 products. The last is for
// few rows and a long k.
constexpr std::array kTiles = {
    Tile{2, 4, 64, 64, 16, 1, &Costs::fma_128x256}, Tile{2, 4, 64, 32, 16, 1, &Costs::fma_128x128},
    Tile{2, 2, 32, 32, 16, 3, &Costs::fma_64x64}, Tile{1, 2, 32, 16, 32, 6, &Costs::fma_32x32},
    Tile{1, 1, 32, 16, 128, 2, &Costs::fma_32x16_deep, 8}};

Schedule make_schedule(const Gpu& gpu, Oriented oriented, const Tile& tile) {
  const Product& p = oriented.problem;
  const int warp_columns = std::max(16, tile.warp_columns / p.parts / 16 * 16);
  const int rows = tile.warps_down * tile.warp_rows;
  const int columns = tile.warps_across * warp_columns * p.parts;
  const auto vectors = [&p](const Matrix& matrix) {
    return p.a.dtype == DType::float32 && !matrix.sparse &&
           has_whole_pieces(matrix, p.conv ? p.conv->channels : p.k);
  };
  Schedule s;
  s.family = "fma";
  s.variant = concat(rows, "x", columns, tile.warps_deep > 1 ? "-deep" : "");
  s.swapped = oriented.swapped;
  s.settings = {{"kWarpsDown", tile.warps_down},
                {"kWarpsAcross", tile.warps_across},
                {"kWarpsDeep", tile.warps_deep},
                {"kFragments", tile.warp_rows / 16},
                {"kStep", tile.step},
                {"kVectorsA", vectors(p.a)},
                {"kVectorsB", vectors(p.conv ? filter_taps(p) : p.b)},
                {"kStagingDepth", 1}};
  s.feeds = {Feed{!p.a.sparse && is_column_major(p.a)}, Feed{!p.b.sparse && is_column_major(p.b)}};
  s.ports = choose_ports(p, {});
  s.warp_columns = warp_columns;
  s.blocks_per_multiprocessor =
      p.parts > 1 || p.a.sparse || p.b.sparse || p.conv ? 1 : tile.blocks_per_multiprocessor;

  const std::int64_t units = divide_into_units(s, p, rows, columns / p.parts);
  s.launch = {{static_cast<unsigned>(std::min(units, std::int64_t{1} << 24)), 1, 1},
              32 * tile.warps_down * tile.warps_across * tile.warps_deep,
              2 * tile.step * (rows + columns + 8) * static_cast<int>(sizeof(float))};

  // 128 products a cycle.
  const Costs& c = costs_of(gpu);
  const auto steps = static_cast<double>(ceil_div(p.k, tile.step) + 1);
  const auto blocks = static_cast<double>(ceil_div(units, gpu.multiprocessors));
  const double step_cycles = rows * columns * tile.step / (128 * c.*tile.efficiency);
  s.microseconds =
      c.fma_launch + steps * std::max(c.fma_latency_cycles, blocks * step_cycles) / 1700;
  return s;
}

}  // namespace

void add_fma_schedules(const Gpu& gpu, Oriented best, std::vector<Schedule>& schedules) {
  const Product& p = best.problem;
  const bool plain = !p.conv && !p.a.sparse && !p.b.sparse && p.parts == 1 &&
                     p.a.dtype == DType::float32 && has_whole_pieces(p.a, p.k) &&
                     has_whole_pieces(p.b, p.k);
  for (const Tile& tile : kTiles) {
    // Only the plainest loop leaves a thread the registers for more than 64 sums.
    if (tile.warp_rows * p.parts > 128 || (tile.warp_columns > 32 && !plain)) continue;
    Schedule schedule = make_schedule(gpu, best, tile);
    if (schedule.launch.shared_bytes <= gpu.shared_bytes) schedules.push_back(std::move(schedule));
  }
}

}  // namespace sateen::detail::cuda
