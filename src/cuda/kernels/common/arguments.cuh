// A product kernel's run-time arguments, and the order in which its tiles are visited.
// The host writes them as 64-bit words in this order (cuda/arguments.cpp).
#pragma once

#include "cuda/kernels/common/base.cuh"
#include "cuda/kernels/sparse/sparse_layout.h"

namespace sateen::kernels {

/// A warp's sums: strips of 16 rows, in the layout that slab.cuh describes.
template <class Config>
using Accumulators = float[Config::kFragments][Config::kParts * Config::kWarpColumns / 2];

/// A place in the result.
template <class Config>
struct Position {
  typename Config::Index row;
  typename Config::Index column;
  typename Config::Index batch[at_least_one(Config::kBatchAxes)];
};

/// Strides are in bytes. Those of the batch are steps of the tensor map's last axis, for a matrix
/// that TMA reaches.
template <class Config>
struct View {
  char* data;
  i64 row_stride;
  i64 column_stride;
  i64 batch_strides[at_least_one(Config::kBatchAxes)];

  SATEEN_INLINE i64 batch_offset(const Position<Config>& at) const {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < Config::kBatchAxes; ++axis) {
      offset += at.batch[axis] * batch_strides[axis];
    }
    return offset;
  }
  SATEEN_INLINE char* entry(const Position<Config>& at) const { return data + batch_offset(at); }
};

/// As in core/convolution.h.
struct ConvAxis {
  i64 input, results, taps, stride, dilation, before, input_dilation;
};

struct Convolution {
  i64 channels;
  /// Those of each tap along k.
  i64 padded_channels;
  ConvAxis height, width;
};

template <class Config>
struct Arguments {
  using Index = typename Config::Index;

  i64 m, n, k;
  /// A unit of work is the tiles of one cluster. Units down, across, and in all batch entries.
  i64 unit_rows, unit_columns, units;
  /// Rows of units that are swept together, so that a wave of blocks shares its operands in L2.
  i64 band;
  /// Blocks of a cluster among which each tile's k is divided.
  i64 splits;
  /// Whether the weight is packed or sparse, and so may be read before the predecessor has ended.
  i64 constant_weight;
  /// Just past the highest element of each.
  const char* a_end;
  const char* b_end;
  /// Of the operand that is sparse, if one is. Its strides count rows.
  SparseLayout sparse;
  Convolution conv;
  i64 batch[at_least_one(Config::kBatchAxes)];
  View<Config> a, b;
  /// The outputs, then the epilogue's operands.
  View<Config> ports[Config::kOutputs + Config::kOperands];
  float scalars[at_least_one(Config::kScalars)];

  /// The kept columns of a step of a's block that has `row`.
  SATEEN_INLINE const char* kept_columns(u32 row, int step) const {
    return a.data + sparse.columns(row >> (__ffs(sparse.block_rows) - 1),
                                   i64{step} * SparseLayout::kStepGroups);
  }

  /// The first row and column of a unit that covers kRows by kColumns.
  template <int kRows, int kColumns>
  SATEEN_INLINE Position<Config> locate(Index unit) const {
    using Unsigned = typename Config::UnsignedIndex;
    constexpr int kFreeAxes = ((1 << Config::kBatchAxes) - 1) & ~Config::kFixedAxes;
    Position<Config> at = {};
    Unsigned within = unit;
    if constexpr (kFreeAxes != 0) {
      const Unsigned per_entry = Unsigned(unit_rows) * Unsigned(unit_columns);
      Unsigned entry = within / per_entry;
      within -= entry * per_entry;
#pragma unroll
      for (int axis = Config::kBatchAxes - 1; axis >= 0; --axis) {
        if ((kFreeAxes >> axis & 1) == 0) continue;
        const bool outermost = kFreeAxes % (1 << axis) == 0;
        at.batch[axis] = outermost ? entry : entry % Unsigned(batch[axis]);
        entry /= Unsigned(batch[axis]);
      }
    }
    const Unsigned first_row = within / (Unsigned(band) * Unsigned(unit_columns)) * Unsigned(band);
    within -= first_row * Unsigned(unit_columns);
    const Unsigned height = min(Unsigned(band), Unsigned(unit_rows) - first_row);
    at.row = (first_row + within % height) * kRows;
    at.column = within / height * kColumns;
    return at;
  }
};

/// How many of `total` lie at or past `first`, as an int; not positive if none do.
template <class Index>
SATEEN_INLINE int remaining(i64 total, Index first) {
  const Index left = static_cast<Index>(total) - first;
  if constexpr (sizeof(Index) > sizeof(int)) return static_cast<int>(min(left, Index{1} << 30));
  return left;
}

}  // namespace sateen::kernels
