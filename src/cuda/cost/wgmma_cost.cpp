// The constants are a least-squares fit to every tile on 178 dense shapes, timed on an H200, and
// on some 300 sparse ones, on that and an H100.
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
double line_cost(const Product& p, const Matrix& matrix, const Feed& feed) {
  if (p.k <= 8) return 7;
  const std::int64_t pitch = feed.transposed ? matrix.column_stride : matrix.row_stride;
  if (feed.relayout || pitch % 64 == 0) return 1;
  return pitch % 16 == 0 ? 1.6 : 2.2;
}

/// One block's step of 64 along k. `crowding` blocks share its multiprocessor; `blocks` run at
/// once.
double step_time(const Gpu& gpu, const Product& p, const WgmmaTile& tile, const Schedule& s,
                 int stages, double crowding, double blocks) {
  const double a_lines = real(std::min<std::int64_t>(p.m, tile.rows)) * (p.a.sparse ? 9.0 / 16 : 1);
  const double b_lines = real(std::min<std::int64_t>(p.parts * p.n, tile.columns));
  // An instruction takes a cycle for each two columns, and about 36 to read its 64 rows of a. A
  // sparse one reads shared memory at its full rate, so filling the stage takes time from it.
  const double cycles = p.a.sparse ? tile.rows / 32.0 * (tile.columns / 2.0 + 28) +
                                         0.31 * (tile.columns + tile.rows * 9.0 / 16)
                                   : tile.rows / 16.0 * soft_max(tile.columns / 2.0, 36.5);
  // The clock falls as more of the chip draws power. Widening passes the cells through twice more.
  const double multiply = (cycles + (tile.widens ? 0.8 * tile.rows : 0)) / 1755 *
                          (1 + 0.29 * std::min(blocks / gpu.multiprocessors, 1.0));
  const double latency = (bytes_moved(p) > 16e6 ? 0.9 : 0.65) / (stages - 1);
  const double from_l2 =
      a_lines * (p.a.sparse ? 1 : line_cost(p, p.a, s.feeds[0])) / tile.cluster_columns() +
      b_lines * line_cost(p, p.b, s.feeds[1]) / tile.cluster_rows();
  // Gathering and widening are bound by their warps, which share their schedulers with the others.
  double feed = 0;
  if (tile.gathers(p)) feed = (tile.warpgroups() > 1 ? 0.00166 : 0.00125) * (b_lines + a_lines);
  if (tile.widens) feed = 0.44 * tile.rows / 64 / (tile.feeding_warps(p) - 1);
  return soft_max(multiply * crowding, latency, from_l2 * blocks / (p.a.sparse ? 113000 : 91400),
                  feed * std::pow(crowding, 1.13));
}

double epilogue_time(const Product& p, const WgmmaTile& tile, const Schedule& s) {
  const double elements = real(std::min<std::int64_t>(round_up(p.m, 64), tile.rows) *
                               std::min<std::int64_t>(round_up(p.n, 16), s.warp_columns));
  const Access store = s.ports[0].access;
  // Past 128 accumulators, few registers are left with which to overlap the elements' arithmetic.
  // Where blocks gather, that is not what they wait for.
  const bool crowded = tile.accumulators() > 128 && !tile.gathers(p);
  const double per_instruction = crowded ? (p.a.sparse ? 8 : 12.5) : 5.5;
  double per_element = 3.9 + epilogue_instructions(p) * per_instruction;
  // A sparse product is bound by shared memory, through which a residual has to pass as well.
  if (p.a.sparse && count_staged(s.ports) > 1) per_element += 41;
  if (store == Access::strided || store == Access::staged_elements) per_element += 92;
  if (s.warp_columns % 64 != 0) per_element += 21;
  // A sparse result's many small stores stall cooperating warpgroups.
  if (store == Access::sparse && !tile.ping_pong) per_element += 150;
  const double sharing = tile.ping_pong ? 1 : std::sqrt(tile.warpgroups());
  if (!p.a.sparse || !is_column_major(p.outputs[0]))
    return 0.325 + elements * per_element * 1e-6 / sharing;
  // A sparse layer's token-major result is transposed, slowly where a warpgroup cannot do so
  // together.
  const double alone = s.splits == 1 && !s.group_stores ? 3.6 / tile.columns : 0;
  return alone + elements * (per_element + 5) * 1e-6 / sharing + 0.2;
}

}  // namespace

double estimate_microseconds(const Gpu& gpu, const Product& p, const WgmmaTile& tile, int stages,
                             const Schedule& s) {
  const std::int64_t tiles = s.unit_rows * s.unit_columns * p.batch.product() * s.launch.cluster;
  const int resident = usable_multiprocessors(gpu, s.splits) * tile.blocks_per_multiprocessor;
  const double waves = real(ceil_div(tiles, resident));
  const double crowding = real(ceil_div(tiles, gpu.multiprocessors)) / waves;
  const double multiply = real(ceil_div(tile.steps(p), s.splits)) *
                          step_time(gpu, p, tile, s, stages, crowding, real(tiles) / waves);
  const double both = multiply + epilogue_time(p, tile, s);
  const double work = both + (waves - 1) * (tile.ping_pong ? soft_max(multiply, both / 2) : both);

  double launch = tile.blocks_per_multiprocessor > 1 ? 1.45 : 1.65;
  if (tile.cluster_rows() * tile.cluster_columns() > 1) launch += 0.08;
  if (s.splits > 1)
    launch += (0.43 + 0.117 * (s.splits - 1) * tile.columns / 64) * waves + waves - 1;
  // Large clusters that share multiprocessors are spread over them unevenly.
  if (p.a.sparse && s.splits > 2 && crowding > 1) launch += 0.24 * multiply;
  return relayout_microseconds(p, s) + launch + soft_max(work, memory_microseconds(p));
}

}  // namespace sateen::detail::cuda
