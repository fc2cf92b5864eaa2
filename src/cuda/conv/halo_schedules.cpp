// The tiles of kernels/conv/halo_kernel.cuh.
#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/kernels/conv/halo_layout.h"

namespace sateen::detail::cuda {
namespace {

constexpr int kHaloWarps = 4;
/// With 64 sums, a thread needs up to the 168 registers that three blocks leave it.
constexpr int kMostSums = 64;

/// The most pixels that a tile of so many rows holds. A new line or image skips some.
double most_pixels(const Convolution& conv, std::array<std::int64_t, 2> map, int rows) {
  const auto real = [](std::int64_t value) { return static_cast<double>(value); };
  const double height = real(kernels::padded_extent(conv.height, map[0]));
  const double width = real(kernels::padded_extent(conv.width, map[1]));
  const double new_line = real(conv.height.stride) * width - real(map[1] * conv.width.stride);
  const double new_image = (height - real(map[0] * conv.height.stride)) * width;
  return real((rows - 1) * conv.width.stride) +
         real(ceil_div(rows - 1, map[1])) * std::max(new_line, 0.0) +
         real(ceil_div(rows - 1, map[0] * map[1])) * std::max(new_image, 0.0) +
         real(kernels::padded_extent(conv.height, 1) - 1) * width +
         real(kernels::padded_extent(conv.width, 1));
}

double estimate(const Gpu& gpu, const Product& p, const Schedule& s,
                const kernels::HaloLayout& layout, int fragments, double pixels) {
  const Costs& c = costs_of(gpu);
  // In cycles of a multiprocessor, for one tile.
  const double loads = fragments * layout.groups + layout.filters / 16.0;
  const double multiply =
      kHaloWarps * layout.steps() *
      soft_max(c.halo_load_cycles * loads, c.halo_product_cycles * fragments * layout.filters / 8);
  const double copy = c.halo_piece_cycles * pixels * layout.groups * layout.pieces;
  const double finish =
      fragments * layout.filters / 2.0 * (c.halo_element_cycles + epilogue_instructions(p));
  const double tile = (c.halo_tile_cycles + copy + multiply + finish) / c.mma_clock;

  const std::int64_t units = s.unit_rows * s.unit_columns * p.batch.product();
  const auto share = static_cast<double>(ceil_div(units, gpu.multiprocessors));
  const auto turns = static_cast<double>(ceil_div(units, s.launch.grid[0]));
  const double filters = c.halo_filter_cycles * layout.zeros() / 16 * share / turns / c.mma_clock;
  return c.halo_launch + filters +
         soft_max(share * tile, turns * (c.halo_latency + c.halo_alone * tile),
                  memory_microseconds(c, p));
}

/// The widths of tiles that hold whole groups, or that waste few columns.
std::vector<int> halo_widths(std::int64_t filters, int group_filters) {
  const std::int64_t all = round_up(filters, 16);
  if (group_filters == 0 && all < 64) return {static_cast<int>(all)};
  if (group_filters == 0) return {64, 32};
  if (64 % group_filters != 0)
    return 48 % group_filters == 0 ? std::vector{48} : std::vector<int>();
  std::vector<int> widths;
  for (int width = 64; width >= std::max(32, group_filters); width /= 2) {
    if (width < 2 * all || width == 32) widths.push_back(width);
  }
  return widths;
}

void add_halo_tile(const Gpu& gpu, const Product& p, HaloShape shape, int fragments, int columns,
                   std::vector<Schedule>& schedules) {
  const Convolution conv = p.conv.value_or(Convolution{.channels = p.k, .height = {}, .width = {}});
  const int rows = kHaloWarps * 16 * fragments;
  const kernels::HaloLayout layout{
      static_cast<int>(conv.channels / 8), static_cast<int>(conv.taps()),
      shape.group_filters > 0 ? columns / shape.group_filters : 1, columns};
  Schedule s;
  s.folder = "conv";
  s.family = "halo";
  s.variant = concat(rows, "x", columns);
  s.settings = {{"kFragments", fragments},
                {"kGroupFilters", shape.group_filters},
                {"kPieces", layout.pieces},
                {"kTaps", layout.taps},
                {"kTapsAcross", static_cast<int>(conv.width.taps)},
                {"kUnroll", layout.steps() % 3 == 0 ? 3 : 2},
                {"kStagingDepth", 1}};
  s.warp_columns = columns;
  // A staged operand would wait for the next tile's pixels.
  s.ports = choose_ports(p, {.staged = 1, .early = 1, .transposes = p.conv && gpu.has_wgmma()});
  const double pixels = most_pixels(conv, shape.map, rows);
  const double shared = kHaloWarps * count_staged(s.ports) * kernels::slab_bytes(columns) +
                        layout.first_pixel() + pixels * layout.pixel_pitch();
  const std::int64_t units = divide_into_units(s, p, rows, columns);
  if (layout.groups * layout.pieces > 32 || shared > gpu.shared_bytes || s.wide_indices) return;

  s.band = 1;
  s.most_threads = 32 * kHaloWarps;
  s.blocks_per_multiprocessor = fragments * columns / 2 > kMostSums / 2 ? 3 : 4;
  const int resident = std::min(s.blocks_per_multiprocessor,
                                (gpu.shared_bytes + 1024) / (static_cast<int>(shared) + 1024));
  const std::int64_t sweeps = std::clamp<std::int64_t>(
      1L * resident * gpu.multiprocessors / s.unit_columns, 1, units / s.unit_columns);
  s.launch = {{static_cast<unsigned>(sweeps * s.unit_columns), 1, 1},
              s.most_threads,
              static_cast<int>(shared)};
  s.microseconds = estimate(gpu, p, s, layout, fragments, pixels);
  schedules.push_back(std::move(s));
}

}  // namespace

void add_halo_schedules(const Gpu& gpu, const Product& p, HaloShape shape,
                        std::vector<Schedule>& schedules) {
  if (gpu.architecture < 80 || size_of(p.a.dtype) != 2) return;
  for (const int columns : halo_widths(p.n, shape.group_filters)) {
    for (int fragments = 4; fragments > 0; fragments /= 2) {
      if (fragments * columns / 2 <= kMostSums)
        add_halo_tile(gpu, p, shape, fragments, columns, schedules);
    }
  }
}

}  // namespace sateen::detail::cuda
