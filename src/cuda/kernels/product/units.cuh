// The order in which a product's tiles are visited, and what a sparse tile keeps.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/product/product_job.h"

namespace sateen::kernels {

/// The kept columns of a step of a's block that has `row`.
template <class Config>
SATEEN_INLINE const char* kept_columns(const Arguments<Config>& args, u32 row, int step) {
  return args.a.data + args.sparse.columns(row >> (__ffs(args.sparse.block_rows) - 1),
                                           i64{step} * SparseLayout::kStepGroups);
}

/// The first row and column of a unit that covers kRows by kColumns.
template <int kRows, int kColumns, class Config>
SATEEN_INLINE Position<Config> locate_unit(const Arguments<Config>& args,
                                           typename Config::Index unit) {
  using Unsigned = typename Config::UnsignedIndex;
  constexpr int kFreeAxes = ((1 << Config::kBatchAxes) - 1) & ~Config::kFixedAxes;
  Position<Config> at = {};
  Unsigned within = in_order<Unsigned>(args, unit, args.units);
  if constexpr (kFreeAxes != 0) {
    const Unsigned per_entry = Unsigned(args.unit_rows) * Unsigned(args.unit_columns);
    Unsigned entry = within / per_entry;
    within -= entry * per_entry;
#pragma unroll
    for (int axis = Config::kBatchAxes - 1; axis >= 0; --axis) {
      if ((kFreeAxes >> axis & 1) == 0) continue;
      const bool outermost = kFreeAxes % (1 << axis) == 0;
      at.batch[axis] = outermost ? entry : entry % Unsigned(args.batch[axis]);
      entry /= Unsigned(args.batch[axis]);
    }
  }
  const Unsigned first_row =
      within / (Unsigned(args.band) * Unsigned(args.unit_columns)) * Unsigned(args.band);
  within -= first_row * Unsigned(args.unit_columns);
  const Unsigned height = min(Unsigned(args.band), Unsigned(args.unit_rows) - first_row);
  at.row = (first_row + within % height) * kRows;
  at.column = within / height * kColumns;
  return at;
}

}  // namespace sateen::kernels
