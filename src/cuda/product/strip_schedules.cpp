// The ways to run kernels/product/strip_kernel.cuh.
#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/kernels/product/strip_queue.h"
#include "cuda/quant/cells.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

struct Tile {
  int tokens;
  int stages;
};

// Short queues leave room for the next kernel's blocks, which then fetch their weight early.
constexpr std::array kTiles = {Tile{2, 2}, Tile{8, 2}, Tile{2, 4}};
constexpr std::array kWarps = {1, 2, 4, 8, 16};

/// The kernel is bound by memory, by its instructions, or by the latency of a warp's steps.
double estimate(const Gpu& gpu, const Product& p, const Tile& tile, const Schedule& s) {
  const Costs& c = costs_of(gpu);
  const auto steps = ceil_div(p.k, kernels::CodeLayout::kColumns);
  const std::int64_t blocks = ceil_div(s.launch.grid[0], gpu.multiprocessors);
  const int together =
      std::min(gpu.shared_bytes / (s.launch.shared_bytes + 1024), 32 / s.splits / p.parts);
  const auto tokens = static_cast<double>(std::min<std::int64_t>(p.n, tile.tokens));
  const double step = (c.strip_step_cycles * p.parts + c.strip_token_cycles * tokens) / c.mma_clock;
  const double alone = c.strip_warp * s.splits +
                       static_cast<double>(ceil_div(steps, s.splits)) *
                           soft_max(c.strip_step_alone * step, c.strip_latency / tile.stages);
  return relayout_microseconds(c, p, s) + c.strip_launch +
         soft_max(static_cast<double>(blocks * steps) * step / 4,
                  static_cast<double>(ceil_div(blocks, std::max(together, 1))) * alone,
                  memory_microseconds(c, p));
}

}  // namespace

void add_strip_schedules(const Gpu& gpu, const Product& p, std::vector<Schedule>& schedules) {
  if (gpu.architecture < 80) return;
  for (const Tile& tile : kTiles) {
    Schedule s;
    const std::int64_t units = divide_into_units(s, p, kernels::kSlabRows, tile.tokens);
    if (s.wide_indices || units >= std::int64_t{1} << 31) continue;
    
    s.family = "strip";
    s.swapped = true;
    s.reserve = tile.stages > 2;
    s.feeds[1].relayout = !has_whole_pieces(p.b, p.k);
    s.settings = {{"kFragments", 1},
                  {"kTokens", tile.tokens},
                  {"kStages", tile.stages},
                  {"kStagingDepth", 1}};
    s.ports = choose_ports(p, {.early = 6});
    s.warp_columns = 16;
    s.unit_width = tile.tokens;
    s.most_threads = 32 * kWarps.back();
    s.blocks_per_multiprocessor = 0;
    const kernels::StripQueue queue{code_layout(*p.quantized, false), p.parts, tile.tokens};
    for (const int warps : kWarps) {
      s.launch = {
          {static_cast<unsigned>(units), 1, 1}, 32 * warps, queue.shared_bytes(warps, tile.stages)};
      if (warps > ceil_div(p.k, kernels::CodeLayout::kColumns) ||
          s.launch.shared_bytes > gpu.shared_bytes)
        break;
      s.variant = concat("16x", tile.tokens, "-deep", tile.stages,
                         warps > 1 ? concat("-split", warps) : "");
      s.splits = warps;
      s.microseconds = estimate(gpu, p, tile, s);
      schedules.push_back(s);
    }
  }
}

}  // namespace sateen::detail::cuda
