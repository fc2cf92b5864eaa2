// The time of a tile of kernels/product/wgmma_kernel.cuh.
#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/product/wgmma_tile.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

using kernels::Access;

double real(std::int64_t value) { return static_cast<double>(value); }

/// A 128-byte row of a tile costs L2 more if it straddles two cache lines, and much more if every
/// block asks for the same few lines.
double line_cost(const Costs& c, const Product& p, const Matrix& matrix, const Feed& feed) {
  if (p.k <= 8 && p.batch.empty()) return c.wgmma_shared_line;
  const std::int64_t pitch = feed.transposed ? matrix.column_stride : matrix.row_stride;
  if (feed.relayout || pitch % 64 == 0) return 1;
  return pitch % 16 == 0 ? c.wgmma_straddling_line : c.wgmma_misaligned_line;
}

/// One block's step of 64 along k. `crowding` blocks share its multiprocessor; `blocks` run at
/// once.
double step_time(const Gpu& gpu, const Product& p, const WgmmaTile& tile, const Schedule& s,
                 int stages, double crowding, double blocks) {
  const Costs& c = costs_of(gpu);
  const double a_lines = real(std::min<std::int64_t>(p.m, tile.rows)) * (p.a.sparse ? 9.0 / 16 : 1);
  const double b_lines = real(std::min<std::int64_t>(p.parts * p.n, tile.columns));
  // An instruction takes a cycle for each two columns, unless reading a takes longer. A
  // sparse one reads shared memory at its full rate, so filling the stage takes time from it.
  const double cycles =
      p.a.sparse ? tile.rows / 32.0 * (tile.columns / 2.0 + c.sparse_instruction_cycles) +
                       c.sparse_filling_line * (tile.columns + tile.rows * 9.0 / 16)
                 : tile.rows / 16.0 * soft_max(tile.columns / 2.0, c.wgmma_reading_a);
  // The clock falls as more of the chip draws power. Widening passes the cells through twice more.
  const double multiply = (cycles + (tile.widens ? c.sparse_widening_row * tile.rows : 0)) /
                          c.wgmma_clock *
                          (1 + c.wgmma_throttling * std::min(blocks / gpu.multiprocessors, 1.0));
  const double latency =
      (bytes_moved(p) > 16e6 ? c.wgmma_latency_of_memory : c.wgmma_latency_of_l2) / (stages - 1);
  const double from_l2 =
      a_lines * (p.a.sparse ? 1 : line_cost(c, p, p.a, s.feeds[0])) / tile.cluster_columns() +
      b_lines * line_cost(c, p, p.b, s.feeds[1]) / tile.cluster_rows();
  // Gathering and widening are bound by their warps, which share their schedulers with the others.
  double feed = 0;
  if (tile.gathers(p)) {
    feed = (tile.warpgroups() > 1 ? c.sparse_gathered_line : c.sparse_gathered_line_alone) *
           (b_lines + a_lines);
  }
  if (tile.widens) feed = c.sparse_widening_feed * tile.rows / 64 / (tile.feeding_warps(p) - 1);
  const double l2_rate = p.a.sparse ? c.sparse_lines_from_l2 : c.wgmma_lines_from_l2;
  return soft_max(multiply * crowding, latency, from_l2 * blocks / l2_rate,
                  feed * std::pow(crowding, 1.13));
}

double epilogue_time(const Costs& c, const Product& p, const WgmmaTile& tile, const Schedule& s) {
  const double elements = real(std::min<std::int64_t>(round_up(p.m, 64), tile.rows) *
                               std::min<std::int64_t>(round_up(p.n, 16), s.warp_columns));
  const Access store = s.ports[0].access;
  // Past 128 accumulators, few registers are left with which to overlap the elements' arithmetic.
  // Where blocks gather, that is not what they wait for.
  const bool crowded = tile.accumulators() > 128 && !tile.gathers(p);
  const double when_crowded =
      p.a.sparse ? c.sparse_crowded_instruction : c.wgmma_crowded_instruction;
  const double per_instruction = crowded ? when_crowded : c.wgmma_instruction;
  double per_element = c.wgmma_element + epilogue_instructions(p) * per_instruction;
  // A sparse product is bound by shared memory, through which a residual has to pass as well.
  if (p.a.sparse && count_staged(s.ports) > 1) per_element += c.sparse_residual_element;
  if (store == Access::strided || store == Access::staged_elements)
    per_element += c.wgmma_element_stored_alone;
  if (s.warp_columns % 64 != 0) per_element += c.wgmma_element_of_narrow_slab;
  // A sparse result's many small stores stall cooperating warpgroups.
  if (store == Access::sparse && !tile.ping_pong) per_element += 150;
  const double sharing = tile.ping_pong ? 1 : std::sqrt(tile.warpgroups());
  if (!p.a.sparse || !is_column_major(p.outputs[0]))
    return c.wgmma_epilogue_start + elements * per_element * 1e-6 / sharing;
  // A sparse layer's token-major result is transposed, slowly where a warpgroup cannot do so
  // together.
  const double alone = s.splits == 1 && !s.group_stores ? 3.6 / tile.columns : 0;
  return alone + elements * (per_element + 5) * 1e-6 / sharing + 0.2;
}

/// What a dense tile's multiplication takes beyond its steps. TMA is slow to fill with zeros: the
/// last step's lines, and the lines past the edge of an operand that a cluster shares.
double dense_delays(const Costs& c, const Product& p, const WgmmaTile& tile, double steps,
                    double crowding) {
  const double rows = real(std::min<std::int64_t>(p.m, tile.rows));
  const double columns = real(std::min<std::int64_t>(p.parts * p.n, tile.columns));
  const double lines = rows / tile.cluster_columns() + columns / tile.cluster_rows();
  double step = 0;
  if (tile.cluster_columns() > 1) step = c.wgmma_empty_line * (tile.rows - rows);
  if (tile.cluster_rows() > 1)
    step = c.wgmma_empty_line * (tile.columns - columns) + c.wgmma_sharing_b;
  return steps * step + (p.k % WgmmaTile::kStep != 0 ? c.wgmma_padded_line * lines * crowding : 0);
}

/// Nothing hides the stores of the last wave, which all come at once.
double dense_ending(const Costs& c, const Product& p, const WgmmaTile& tile, const Schedule& s,
                    const Occupancy& occupancy) {
  const double bytes = 2 * real(std::min<std::int64_t>(round_up(p.m, 64), tile.rows) *
                                std::min<std::int64_t>(round_up(p.n, 16), s.warp_columns));
  const bool has_many_sums = s.splits > 1 && tile.warpgroups() > 1;
  return c.wgmma_last_stores * bytes * occupancy.blocks / s.splits / c.bytes_per_microsecond +
         (has_many_sums ? c.wgmma_split_of_warpgroups * tile.columns / 64 * occupancy.waves : 0) +
         (tile.swapped ? c.wgmma_swapped : 0);
}

}  // namespace

Occupancy occupancy_of(const Gpu& gpu, const Product& p, const WgmmaTile& tile, const Schedule& s) {
  const std::int64_t tiles = s.unit_rows * s.unit_columns * p.batch.product() * s.launch.cluster;
  const int resident = usable_multiprocessors(gpu, s.splits) * tile.blocks_per_multiprocessor;
  const double waves = real(ceil_div(tiles, resident));
  return {waves, real(ceil_div(tiles, gpu.multiprocessors)) / waves, real(tiles) / waves};
}

double estimate_microseconds(const Gpu& gpu, const Product& p, const WgmmaTile& tile, int stages,
                             const Schedule& s) {
  const Costs& c = costs_of(gpu);
  const Occupancy occupancy = occupancy_of(gpu, p, tile, s);
  const auto [waves, crowding, blocks] = occupancy;
  const double steps = real(ceil_div(tile.steps(p), s.splits));
  const double multiply = steps * step_time(gpu, p, tile, s, stages, crowding, blocks) +
                          (p.a.sparse ? 0 : dense_delays(c, p, tile, steps, crowding));
  const double both = multiply + epilogue_time(c, p, tile, s);
  // In ping-pong, one warpgroup's arithmetic delays the other's short sparse steps.
  const double delay = p.a.sparse ? c.sparse_overlapped_instruction * 1e-6 *
                                        epilogue_instructions(p) * tile.rows * tile.columns
                                  : 0;
  const double work =
      both + (waves - 1) * (tile.ping_pong ? soft_max(multiply + delay, both / 2) : both);

  double launch = tile.blocks_per_multiprocessor > 1 ? c.wgmma_small_launch : c.wgmma_launch;
  if (tile.cluster_rows() * tile.cluster_columns() > 1) launch += c.wgmma_cluster_launch;
  if (s.splits > 1) {
    const double sums = c.wgmma_split_sum * (s.splits - 1) * tile.columns / 64;
    launch += ((p.a.sparse ? c.sparse_split : c.wgmma_split) + sums) * waves + waves - 1;
  }
  if (!p.a.sparse) launch += dense_ending(c, p, tile, s, occupancy);
  // Large clusters that share multiprocessors are spread over them unevenly.
  if (p.a.sparse && s.splits > 2 && crowding > 1) launch += c.sparse_uneven_clusters * multiply;
  return relayout_microseconds(c, p, s) + launch + soft_max(work, memory_microseconds(c, p));
}

}  // namespace sateen::detail::cuda
