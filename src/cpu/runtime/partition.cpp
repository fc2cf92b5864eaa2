#include "cpu/runtime/partition.h"

#include <algorithm>

#include "core/support.h"
#include "cpu/epilogue/reductions.h"
#include "cpu/product/cost.h"
#include "cpu/product/tiny.h"

namespace sateen::detail::cpu {
namespace {

using Family = Blocking::Family;

Partition in_stacks(const Product& problem, const Demand& demand) {
  const Batch batch = Batch::in_long_runs(problem);
  const TinyTile tile(problem);
  const std::int64_t entries = batch.groups();
  const Cut rows(problem.m, ceil_div(problem.m, ceil_div(demand.tasks(), entries)), tile.rows);
  const Cut groups(entries, round_up(ceil_div(entries, demand.tasks()), tile.entries),
                   tile.entries);
  const Cut columns(problem.n, problem.n, 1);
  const Cut depth(problem.k, problem.k, 1);
  return {demand.threads, batch, rows,
          columns,        depth, {groups, columns.one_by_one(), rows.one_by_one()}};
}

Partition in_blocks(const Kernels& kernels, const Product& problem, const Blocking& blocking,
                    const Demand& demand) {
  const Batch batch = Batch::sharing_b(problem);
  const std::int64_t m = problem.m * batch.shared();
  const auto parts_for = [&](int per_thread) {
    return ceil_div(demand.tasks(per_thread), batch.groups());
  };

  const Cut depth(problem.k, blocking.depth, depth_unit(problem));
  // With one block of k, consecutive tasks share their block of b. With several, each task fetches
  // or copies its own, and needs the rows to pay for that.
  std::int64_t min_rows = 4 * kTileRows;
  if (depth.parts() > 1) min_rows = blocking.copies_b(kernels, problem) ? 384 : 96;
  if (blocking.family == Family::stream) min_rows = kFewRows;
  const std::int64_t max_row_parts = std::max<std::int64_t>(1, m / min_rows);

  // Blocks are narrowed if the rows give too few tasks, and so that threads divide the larger of
  // a and b between them and each read only the smaller whole.
  std::int64_t column_parts = ceil_div(parts_for(8), max_row_parts);
  // Narrower pieces of long rows would be read more slowly.
  if (!problem.packed && problem.b.row_stride == 1 && m <= kFewRows) column_parts = 1;
  if (problem.n > m) column_parts = std::max(column_parts, parts_for(1));
  // With a small weight, a thread keeps the same rows from layer to layer, and its cache their
  // data.
  const bool by_rows = !blocking.copies_b(kernels, problem) && depth.parts() == 1 &&
                       max_row_parts >= demand.tasks(4) && problem.n <= blocking.columns &&
                       problem.n * problem.k <= m * (problem.n + problem.k);
  if (by_rows) column_parts = 1;
  // No two tasks write the same byte of positions, which serves 8 columns.
  const int width = std::max(kernels.panel_columns, has_sparse_output(problem) ? 8 : 1);
  const std::int64_t share = round_up(ceil_div(problem.n, column_parts), width);
  const Cut columns(problem.n, std::min(blocking.columns, share), width);

  const std::int64_t row_parts = ceil_div(parts_for(64), columns.parts());
  std::int64_t height = ceil_div(m, std::min(row_parts, max_row_parts));
  // The partial sums take no more room than a block of b.
  if (depth.parts() > 1) {
    height = std::min(height, block_floats() / (blocking.columns * problem.parts));
  }
  const std::int64_t unit = batch.shared() > 1 && problem.m <= height ? problem.m : kTileRows;
  const Cut rows(m, round_up(height, unit), unit);
  const Cut groups(batch.groups(), batch.groups() / demand.tasks(), 1);
  return {demand.threads, batch, rows,
          columns,        depth, {groups, columns.one_by_one(), rows.one_by_one()}};
}

Partition in_bands(const Kernels& kernels, const Product& problem, const Blocking& blocking,
                   const Demand& demand) {
  const Batch batch = Batch::sharing_b(problem);
  const Cut depth(problem.k, blocking.depth, depth_unit(problem));
  // The shuffled loop's order of sums depends on its rows, so they are cut alike for any team.
  const Cut rows(problem.m * batch.shared(), blocking.rows,
                 blocking.family == Family::indexed ? kernels.lanes : 4);
  // With several blocks of k, each task lays out its own, and needs the columns to pay for that.
  const bool splits_k = depth.parts() > 1;
  std::int64_t width = ceil_div(problem.n, ceil_div(demand.tasks(splits_k ? 4 : 64), rows.parts()));
  if (splits_k) width = std::min(width, blocking.columns);
  // Whole tiles, unless that would leave threads without a task.
  const bool plenty = problem.n / kTileColumns * rows.parts() >= demand.tasks(2);
  const std::int64_t unit = plenty ? kTileColumns : kShuffledBands * kBandRows;
  const Cut columns(problem.n, round_up(width, unit), unit);
  return {demand.threads,
          batch,
          rows,
          columns,
          depth,
          {Cut(1, 1, 1), columns.one_by_one(), rows.one_by_one()},
          true};
}

/// Merges tasks until their partial results take 2 MB, or 4 times the least that they could.
void bound_partials(const Product& problem, Partition& parts) {
  const auto count = [&](const Grid<Cut>& grid) {
    return Reductions::partials(problem, parts.batch, grid);
  };
  const Cut whole(1, 1, 1);
  const std::int64_t budget = std::max<std::int64_t>(1 << 18, 4 * count({whole, whole, whole}));
  while (count(parts.grid) > budget) {
    Grid<Cut> best = parts.grid;
    for (const GridAxis axis : {kGroups, kRows, kColumns}) {
      Grid<Cut> merged = parts.grid;
      merged[axis] = merged[axis].coarser();
      if (count(merged) < count(best)) best = merged;
    }
    parts.grid = best;
  }
}

}  // namespace

Partition share_out(const Product& problem, double cycles, int max_threads,
                    const std::function<Partition(const Demand&)>& cut) {
  // The tasks decide the order of a reduction's sums, so they are cut for a fixed team. Its 16
  // threads get up to 1024 tasks, which a larger team can share too.
  constexpr int kNominalThreads = 16;
  const bool reduces = Reductions::any(problem.program);
  Partition parts = cut(Demand(cycles, reduces ? kNominalThreads : max_threads));
  if (reduces) bound_partials(problem, parts);
  parts.threads =
      static_cast<int>(std::min<std::int64_t>(Demand(cycles, max_threads).threads, parts.tasks()));
  return parts;
}

Partition partition(const Kernels& kernels, const Product& problem, const Blocking& blocking,
                    int max_threads) {
  const auto cut = [&](const Demand& demand) {
    if (blocking.family == Family::tiny) return in_stacks(problem, demand);
    return problem.b.sparse ? in_bands(kernels, problem, blocking, demand)
                            : in_blocks(kernels, problem, blocking, demand);
  };
  return share_out(problem, cycles(kernels, problem, blocking), max_threads, std::cref(cut));
}

}  // namespace sateen::detail::cpu
