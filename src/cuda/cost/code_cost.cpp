// The time of a tile of kernels/quant/wgmma_codes_kernel.cuh. In every problem, a is the weight.
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/product/wgmma_tile.h"
#include "cuda/quant/settings.h"

namespace sateen::detail::cuda {
namespace {

/// One block's step of 128 columns. `crowding` blocks share its multiprocessor; `blocks` run at
/// once.
double step_of_codes(const Gpu& gpu, const Product& p, const WgmmaTile& tile, double crowding,
                     double blocks) {
  const Costs& c = costs_of(gpu);
  const auto& rounding = p.b.rounding;
  const kernels::CodeLayout layout = code_layout(*p.quantized, rounding.has_value());
  const double width = tile.piece_width(p);
  const double instructions = layout.kept() / (rounding ? 16.0 : 8.0);
  const double multiply =
      instructions * (layout.sparse != 0 ? c.code_sparse_slowdown : 1) *
      soft_max(width / 2, rounding ? c.code_reading_bytes : c.code_reading_registers);
  // What a warp does for a piece, and how long the piece takes it if nothing is in its way.
  double work = 0;
  double alone = multiply;
  if (!rounding) {
    work = instructions * c.code_decoding_cycles;
    alone = soft_max(multiply, c.code_decoding_alone * work);
  } else if (promotes(*p.quantized, *rounding)) {
    const double often = layout.sparse != 0 && layout.group == 0 && !rounding->blocks ? 0.5 : 1;
    work = often * c.code_promotion_cycles * width / 2 * (p.quantized->type().integer ? 3 : 1);
    alone = multiply + work + often * c.code_promotion_latency;
  }
  const double pieces = tile.pieces(p);
  const double together = pieces * (tile.ping_pong ? 1 : tile.warpgroups()) * crowding *
                          (1 + c.code_throttling * std::min(blocks / gpu.multiprocessors, 1.0));
  const double cycles =
      soft_max(together * (multiply + c.code_exposed_work * work), pieces * alone);
  const auto tokens = static_cast<double>(std::min<std::int64_t>(p.n, tile.columns / p.parts));
  const double lines =
      layout.cell_bytes() / 128.0 * p.parts * tile.rows / 64 / tile.cluster_columns() +
      tokens * (rounding ? 1 : 2) / tile.cluster_rows();
  return soft_max(cycles / c.wgmma_clock, lines * blocks / c.code_lines_from_l2);
}

double epilogue_of_codes(const Costs& c, const Product& p, const WgmmaTile& tile,
                         const Schedule& s) {
  const auto columns =
      static_cast<double>(std::min<std::int64_t>(round_up(p.n, 16), s.warp_columns));
  const double cycles = c.code_element_cycles + epilogue_instructions(p) +
                        (count_staged(s.ports) > 1 ? c.code_residual_cycles : 0);
  return c.code_epilogue_start + tile.rows * columns / 128 * cycles / c.wgmma_clock;
}

}  // namespace

double estimate_with_codes(const Gpu& gpu, const Product& p, const WgmmaTile& tile,
                           const Schedule& s) {
  const Costs& c = costs_of(gpu);
  const auto [waves, crowding, blocks] = occupancy_of(gpu, p, tile, s);
  const double multiply = static_cast<double>(ceil_div(tile.steps(p), s.splits)) *
                          step_of_codes(gpu, p, tile, crowding, blocks);
  const double finish = epilogue_of_codes(c, p, tile, s);
  const double both = multiply + finish;
  const double later =
      tile.ping_pong ? soft_max(multiply + c.code_hidden_epilogue * finish, both / 2) : both;

  double launch = tile.blocks_per_multiprocessor > 1 ? c.wgmma_small_launch : c.wgmma_launch;
  if (tile.cluster_rows() * tile.cluster_columns() > 1) launch += c.wgmma_cluster_launch;
  if (s.splits > 1)
    launch += (c.code_split + c.code_split_sum * (s.splits - 1) * tile.accumulators() / 32) * waves;
  if (s.splits > 2 && crowding > 1) launch += c.code_uneven_clusters * multiply;
  return relayout_microseconds(c, p, s) + launch +
         soft_max(both + (waves - 1) * later, bytes_moved(p) / c.code_bytes_per_microsecond);
}

}  // namespace sateen::detail::cuda
