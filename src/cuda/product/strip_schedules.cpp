// The ways to run kernels/product/strip_kernel.cuh. In every problem, a is the weight.
#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/kernels/product/strip_queue.h"
#include "cuda/quant/cells.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

using kernels::StripQueue;

struct StripTile {
  int tokens;
  int stages;
};

// Short queues leave room for the next kernel's blocks, which then fetch their weight early.
constexpr std::array kStripTiles = {StripTile{2, 2}, StripTile{8, 2}, StripTile{2, 4}};
constexpr std::array kStripWarps = {1, 2, 4, 8, 16};

int strip_bytes(const Product& p) {
  return p.quantized ? code_layout(*p.quantized, false).cell_bytes() / 4 : StripQueue::kPlainBytes;
}

/// The kernel is bound by memory, by its instructions, or by the latency of a warp's steps.
double estimate_strip(const Gpu& gpu, const Product& p, const StripTile& tile, const Schedule& s) {
  // With fewer steps to a warp the block's start and end weigh more; with more, the last blocks do.
  const double best_steps = p.quantized ? 4 : 2.8;
  const Costs& c = costs_of(gpu);
  const auto steps = ceil_div(p.k, StripQueue::kStep);
  const auto own_steps = static_cast<double>(ceil_div(steps, s.splits));
  const std::int64_t blocks = ceil_div(s.launch.grid[0], gpu.multiprocessors);
  const int together =
      std::min(gpu.shared_bytes / (s.launch.shared_bytes + 1024), 32 / s.splits / p.parts);
  const auto waves = static_cast<double>(ceil_div(blocks, std::max(together, 1)));
  const auto tokens = static_cast<double>(std::min<std::int64_t>(p.n, tile.tokens));

  const double bytes = static_cast<double>(steps) * s.launch.grid[0] * p.parts *
                       std::min(strip_bytes(p), 16 * 2 * StripQueue::kStep);
  const double bound = std::hypot(
      bytes / (p.quantized ? c.code_bytes_per_microsecond : c.strip_bytes_per_microsecond),
      static_cast<double>(blocks * steps) *
          (c.strip_step_cycles * p.parts + c.strip_token_cycles * tokens) / c.mma_clock,
      waves * (c.strip_warp * s.splits + own_steps * c.strip_latency / tile.stages));
  const double misfit = std::abs(std::log2(own_steps * p.parts / best_steps));
  return relayout_microseconds(c, p, s) + c.strip_launch + (p.norm ? c.strip_norm : 0) +
         bound * (1 + c.strip_misfit * misfit) + (together > 1 ? 0 : c.strip_lone_block * waves);
}

}  // namespace

void add_strip_schedules(const Gpu& gpu, const Product& p, std::vector<Schedule>& schedules) {
  const std::int64_t steps = ceil_div(p.k, StripQueue::kStep);
  if (gpu.architecture < 80) return;
  for (const StripTile& tile : kStripTiles) {
    Schedule s;
    const std::int64_t units = divide_into_units(s, p, kernels::kSlabRows, tile.tokens);
    if (s.wide_indices || units >= std::int64_t{1} << 31) continue;
    if (p.norm && (tile.tokens != StripQueue::kNormalizedTokens || p.k > gpu.shared_bytes))
      continue;
    s.family = "strip";
    s.swapped = true;
    s.reserve = tile.stages > 2;
    s.feeds[1].relayout = !has_whole_pieces(p.b, p.k);
    s.settings = {{"kFragments", 1},
                  {"kTokens", tile.tokens},
                  {"kStages", tile.stages},
                  {"kStagingDepth", 1},
                  {"kNormalizes", p.norm.has_value()},
                  {"kCentred", p.norm && p.norm->centred},
                  {"kNormRounds", p.norm && p.norm->rounds_first},
                  {"kNormWeight", p.norm && p.norm->weight},
                  {"kNormBias", p.norm && p.norm->bias}};
    s.ports = choose_ports(p, {.early = 6});
    s.warp_columns = 16;
    s.unit_width = tile.tokens;
    s.most_threads = 32 * kStripWarps.back();
    s.blocks_per_multiprocessor = 0;
    const StripQueue queue{strip_bytes(p), p.parts, p.norm ? 0 : tile.tokens};
    const int normalized = p.norm
                               ? StripQueue::kExchangeBytes +
                                     tile.tokens * StripQueue::token_pitch(static_cast<int>(steps))
                               : 0;
    for (const int warps : kStripWarps) {
      s.launch = {{static_cast<unsigned>(units), 1, 1},
                  32 * warps,
                  queue.end(warps, tile.stages) + normalized};
      if (warps > steps || s.launch.shared_bytes > gpu.shared_bytes) break;
      s.variant = concat("16x", tile.tokens, tile.stages > 2 ? "-deep" : "",
                         warps > 1 ? concat("-split", warps) : "");
      s.splits = warps;
      s.microseconds = estimate_strip(gpu, p, tile, s);
      schedules.push_back(s);
    }
  }
}

}  // namespace sateen::detail::cuda
