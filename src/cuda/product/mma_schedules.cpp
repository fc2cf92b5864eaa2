// The tiles of kernels/mma_kernel.cuh.
#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/kernels/sparse/sparse_layout.h"
#include "cuda/quant/cells.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

struct Tile {
  int warps_down;
  int warps_across;
  int warp_rows;
  int warp_columns;
  int stages;
  /// The share of the multiprocessor's mma.sync peak that it reaches.
  double Costs::*efficiency;
  /// Warps that divide k.
  int warps_deep = 1;
};

// Each fits the 99 KB that a block gets on Ada. The narrow ones are for a few tokens or features,
// which need many bytes in flight; the last is for batches of small matrices, which need many
// blocks.
constexpr std::array kTiles = {Tile{2, 2, 64, 64, 3, &Costs::mma_128x128},
                               Tile{4, 1, 32, 64, 3, &Costs::mma_128x64},
                               Tile{2, 2, 32, 32, 4, &Costs::mma_64x64},
                               Tile{1, 1, 32, 32, 5, &Costs::mma_32x32_deep, 4},
                               Tile{1, 1, 32, 16, 6, &Costs::mma_16x32_deep, 4},
                               Tile{1, 1, 16, 32, 6, &Costs::mma_16x32_deep, 4},
                               Tile{1, 1, 32, 32, 2, &Costs::mma_32x32}};

// For convolutions with few filters, or narrow groups of them.
constexpr std::array kFewFilterTiles = {Tile{4, 1, 32, 32, 3, &Costs::mma_128x32},
                                        Tile{4, 1, 32, 16, 3, &Costs::mma_128x16}};

// A sparse operand is the rows, of which a tile may have no more than V.
constexpr std::array kSparseTiles = {Tile{2, 2, 64, 64, 3, &Costs::mma_sparse_128x128},
                                     Tile{1, 4, 64, 32, 3, &Costs::mma_sparse_64x128},
                                     Tile{1, 4, 32, 32, 3, &Costs::mma_sparse_32x128},
                                     Tile{1, 4, 16, 32, 3, &Costs::mma_sparse_16x128}};

// With b read token-major, only a warp's rows must share their kept columns.
constexpr std::array kSpanTiles = {
    Tile{3, 2, 64, 16, 3, &Costs::mma_span_192x32}, Tile{2, 2, 64, 16, 3, &Costs::mma_span_128x32},
    Tile{2, 2, 32, 16, 3, &Costs::mma_span_64x32}, Tile{4, 1, 32, 16, 6, &Costs::mma_span_128x16}};
// A quantised weight is the rows. Warps lie one below the other, so that none decodes what another
// does.
constexpr std::array kCodeTiles = {
    Tile{4, 1, 32, 128, 3, &Costs::mma_128x128}, Tile{4, 1, 32, 64, 4, &Costs::mma_128x64},
    Tile{4, 1, 16, 64, 4, &Costs::mma_64x64}, Tile{4, 1, 16, 32, 6, &Costs::mma_32x32_deep},
    Tile{4, 1, 16, 16, 8, &Costs::mma_16x32_deep}};
/// Past this M, a step's span of b is mostly waste.
constexpr int kMaxSpanM = 16;

bool fits_copies(const Matrix& matrix, std::int64_t columns, const Dims& /*batch*/) {
  return has_whole_pieces(matrix, columns);
}

/// How operands that need a copy for `plain` are read without one.
enum class Reading : std::uint8_t { plain, shifted, span };

/// Whether kernels/shifted_tile.cuh can stand in for the feed's relayout.
bool can_shift(const Matrix& matrix, const Feed& feed) {
  return feed.relayout && (feed.transposed ? matrix.row_stride : matrix.column_stride) == 1;
}

int tile_bytes(const Product& p, int rows, const Feed& feed, bool shifted) {
  const int lines = feed.transposed ? 128 / size_of(p.a.dtype) : rows;
  return 128 * rows + (shifted ? 16 * lines : 0);
}

int cell_bytes(const Product& p, int rows) {
  if (p.a.sparse) return rows * kernels::SparseLayout::cell_bytes(2) / 64;
  const kernels::CodeLayout layout = code_layout(*p.quantized, false);
  return p.parts * rows / 64 * (layout.half_bytes() + layout.scale_bytes());
}

/// `gathers` is the 16-row fragments that a block reads from shifted tiles.
double estimate(const Gpu& gpu, const Product& p, const Tile& tile, const Schedule& s, int gathers,
                bool spans) {
  const Costs& c = costs_of(gpu);
  const int warps = s.launch.threads / 32;
  const double elements = tile.warps_down * tile.warps_across * tile.warp_rows * s.warp_columns;
  // A multiprocessor does 1024 16-bit products a cycle, or twice that on Hopper; half in tf32.
  const double step =
      (elements * p.parts / (gpu.has_wgmma() ? 32 : 16) / c.*tile.efficiency +
       c.mma_shifted_fragment * gathers + (p.conv ? c.mma_patch_cycles * warps : 0)) /
      c.mma_clock;
  const bool by_element = s.ports[0].access == kernels::Access::staged_elements ||
                          s.ports[0].access == kernels::Access::strided;
  const double store = by_element ? c.mma_element_stored_alone : c.mma_element;
  const double finish = elements * (store + epilogue_instructions(p)) / (128 * c.mma_clock);
  const auto steps =
      static_cast<double>(p.a.sparse ? steps_of(p) : ceil_div(p.k * size_of(p.a.dtype), 128));
  const std::int64_t blocks = ceil_div(s.launch.grid[0], gpu.multiprocessors);
  // Blocks that gather from spans are bound by shared memory, and so do not hide each other's time.
  const int together = spans ? 1 : gpu.shared_bytes / s.launch.shared_bytes;
  const auto waves = static_cast<double>(ceil_div(blocks, together));
  const double step_alone =
      step * (gathers > 0 ? 1.4 : 1) * std::max(1.15, c.mma_warps_to_fill / warps);
  const double alone =
      c.mma_block_start + finish + steps * std::max(c.mma_latency / (tile.stages - 1), step_alone);
  return relayout_microseconds(c, p, s) + c.mma_launch +
         soft_max(static_cast<double>(blocks) *
                      (steps * step + finish + c.mma_warp_cycles * warps / c.mma_clock),
                  waves * alone, memory_microseconds(c, p));
}

struct Feeds {
  std::array<Feed, 2> feeds;
  std::array<bool, 2> shifted = {};
};

/// Empty if the tile cannot read the problem in that way.
std::optional<Feeds> feeds_for(Oriented oriented, const Tile& tile, Reading reading) {
  const Product& p = oriented.problem;
  if (reading == Reading::span) {
    const bool fits = p.a.sparse->pattern.m <= kMaxSpanM && has_whole_pieces(p.b, p.k) &&
                      shares_gather(p, tile.warp_rows);
    return fits ? std::optional(Feeds{}) : std::nullopt;
  }
  if (gathers(p)) {
    const auto feed = gathered_feed(p);
    if (!feed || !shares_gather(p, tile.warps_down * tile.warp_rows)) return std::nullopt;
    return Feeds{{Feed{}, *feed}};
  }

  Feeds f{{has_cells(p) ? Feed{} : choose_feed(p, 0, fits_copies), choose_feed(p, 1, fits_copies)}};
  // A packed weight's rows are already padded with zeros.
  if (p.packed) f.feeds[oriented.swapped ? 0 : 1].relayout = false;
  if (reading == Reading::plain) return f;
  f.shifted = {can_shift(p.a, f.feeds[0]), can_shift(p.b, f.feeds[1])};
  // The largest tile has no registers left for shifts.
  if ((!f.shifted[0] && !f.shifted[1]) || tile.warp_rows > 32) return std::nullopt;
  for (int side = 0; side < 2; ++side) f.feeds[side].relayout &= !f.shifted[side];
  return f;
}

void add_tile(const Gpu& gpu, Oriented oriented, const Tile& tile, Reading reading,
              std::vector<Schedule>& schedules) {
  const Product& p = oriented.problem;
  const auto found = feeds_for(oriented, tile, reading);
  if (!found) return;
  const auto [shift_a, shift_b] = found->shifted;
  const int span_m = reading == Reading::span ? p.a.sparse->pattern.m : 0;
  // Beside 128 sums, only the plainest loop has registers for two slices of fragments.
  const bool plain = !p.conv && p.parts == 1 && size_of(p.a.dtype) == 2 &&
                     !found->feeds[0].transposed && !found->feeds[1].transposed;
  const bool reads_ahead = !has_cells(p) && tile.warps_deep == 1 && reading == Reading::plain &&
                           (plain || tile.warp_rows * tile.warp_columns < 64 * 64);
  Schedule s;
  s.feeds = found->feeds;
  s.warp_columns = std::max(16, tile.warp_columns / p.parts / 16 * 16);
  const int warps = tile.warps_down * tile.warps_across;
  const int rows = tile.warps_down * tile.warp_rows;
  const int columns = tile.warps_across * s.warp_columns;
  const int a_bytes = has_cells(p) ? cell_bytes(p, rows) : tile_bytes(p, rows, s.feeds[0], shift_a);
  const int b_bytes = span_m > 0 ? columns * (32 * span_m + 16) + 64 * tile.warps_down
                                 : parts_of_b(p) * tile_bytes(p, columns, s.feeds[1], shift_b);
  const int shared = tile.stages * (a_bytes + b_bytes);
  const std::int64_t units = divide_into_units(s, p, rows, columns);
  if (shared > gpu.shared_bytes || (has_cells(p) && s.wide_indices) ||
      units >= std::int64_t{1} << 31)
    return;

  s.family = "mma";
  s.variant =
      concat(rows, "x", tile.warps_across * tile.warp_columns, tile.warps_deep > 1 ? "-deep" : "",
             reading == Reading::shifted ? "-inplace" : "",
             span_m > 0 ? concat("-span", tile.warp_rows) : "");
  s.swapped = oriented.swapped;
  s.settings = {{"kWarpsDown", tile.warps_down},
                {"kWarpsAcross", tile.warps_across},
                {"kFragments", tile.warp_rows / 16},
                {"kStages", tile.stages},
                {"kStagingDepth", 2},
                {"kWarpsDeep", tile.warps_deep},
                {"kReadsAhead", reads_ahead},
                {"kSpanM", span_m},
                {"kShiftedA", shift_a},
                {"kShiftedB", shift_b}};
  s.ports = choose_ports(p, {.staged = shared / (2 * warps * kernels::slab_bytes(s.warp_columns)),
                             .early = tile.warp_rows * tile.warp_columns < 64 * 64 ? 1 : 0,
                             .transposes = (has_cells(p) || p.conv) && gpu.has_wgmma()});
  s.launch = {{static_cast<unsigned>(units), 1, 1}, 32 * warps * tile.warps_deep, shared};
  const int gathered_rows =
      (shift_a ? tile.warp_rows : 0) + (shift_b ? p.parts * s.warp_columns : 0);
  s.microseconds = estimate(gpu, p, tile, s, warps * gathered_rows / 16, span_m > 0);
  schedules.push_back(std::move(s));
}

}  // namespace

void add_mma_schedules(const Gpu& gpu, Oriented best, std::vector<Schedule>& schedules) {
  const Product& p = best.problem;
  if (gpu.architecture < 80 || p.k == 0 || (p.a.dtype == DType::float32 && !p.tf32)) return;
  if (p.quantized) {
    for (const Tile& tile : kCodeTiles) {
      // Each strip of each part has 16 registers of fragments.
      if (tile.warp_rows * p.parts <= 64) add_tile(gpu, best, tile, Reading::plain, schedules);
    }
    return;
  }
  if (p.a.sparse) {
    for (const Tile& tile : kSparseTiles) add_tile(gpu, best, tile, Reading::plain, schedules);
    if (!gathers(p)) return;
    for (const Tile& tile : kSpanTiles) add_tile(gpu, best, tile, Reading::span, schedules);
    return;
  }
  for (const Tile& tile : kFewFilterTiles) {
    if (p.conv && p.n <= 3L * tile.warp_columns)
      add_tile(gpu, best, tile, Reading::plain, schedules);
  }
  for (const Tile& tile : kTiles) {
    for (const Reading reading : {Reading::plain, Reading::shifted})
      add_tile(gpu, best, tile, reading, schedules);
  }
}

}  // namespace sateen::detail::cuda
