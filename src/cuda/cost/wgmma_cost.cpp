// The constants are a least-squares fit to every tile on 178 dense shapes and 224 sparse ones,
// timed on an H200.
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
  // An instruction takes a cycle for each two columns, and about 36 to read its 64 rows of a. A
  // sparse one also waits for its positions. The clock falls as more of the chip draws power.
  const double busy = std::min(blocks / gpu.multiprocessors, 1.0);
  const double cycles =
      p.a.sparse ? (tile.columns / 2.0 + 65) / 2 : soft_max(tile.columns / 2.0, 36.5);
  const double multiply = tile.rows / 16.0 * cycles / 1755;
  const double latency = (bytes_moved(p) > 16e6 ? 0.9 : 0.65) / (stages - 1);
  const double a_lines = real(std::min<std::int64_t>(p.m, tile.rows));
  const double b_lines = real(std::min<std::int64_t>(p.parts * p.n, tile.columns));
  const double from_l2 =
      a_lines * (p.a.sparse ? 9.0 / 16 : line_cost(p, p.a, s.feeds[0])) / tile.cluster_columns() +
      b_lines * line_cost(p, p.b, s.feeds[1]) / tile.cluster_rows();
  // Gathering and widening are bound by their warps. Two blocks on a multiprocessor fill each
  // other's gaps.
  double feed = 0;
  if (tile.gathers(p)) feed = 0.0016 * (b_lines + a_lines * 9 / 16);
  if (tile.widens) feed = 0.44 * tile.rows / 64 / (tile.feeding_warps(p) - 1);
  return soft_max(multiply * (1 + 0.29 * busy) * crowding, latency, from_l2 * blocks / 91400,
                  feed * std::pow(crowding, 0.65));
}

double epilogue_time(const Product& p, const WgmmaTile& tile, const Schedule& s) {
  const double elements = real(std::min<std::int64_t>(round_up(p.m, 64), tile.rows) *
                               std::min<std::int64_t>(round_up(p.n, 16), s.warp_columns));
  const Access store = s.ports[0].access;
  // Past 128 accumulators, few registers are left with which to overlap the elements' arithmetic.
  // Where blocks gather, that is not what they wait for.
  const bool crowded = tile.accumulators() > 128 && !tile.gathers(p);
  double per_element = 3.9 + epilogue_instructions(p) * (crowded ? 12.5 : 5.5);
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
  return alone + elements * (per_element + 38) * 1e-6 / sharing - 0.14;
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
  double work = both + (waves - 1) * (tile.ping_pong ? soft_max(multiply, both / 2) : both);

  double launch = tile.blocks_per_multiprocessor > 1 ? 1.45 : 1.65;
  if (tile.cluster_rows() * tile.cluster_columns() > 1) launch += 0.08;
  if (s.splits > 1)
    launch += (0.43 + 0.117 * (s.splits - 1) * tile.columns / 64) * waves + waves - 1;
  // Large clusters that share multiprocessors are spread over them unevenly.
  if (p.a.sparse && s.splits > 2 && crowding > 1) launch += 0.24 * multiply;
  // A widened tile is bound by shared memory, through which a residual has to pass as well.
  if (tile.widens && count_staged(s.ports) > 1) work = 1.22 * work + 0.2 * (s.splits - 1);
  return relayout_microseconds(p, s) + launch + soft_max(work, memory_microseconds(p));
}

}  // namespace sateen::detail::cuda
