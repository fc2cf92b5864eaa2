// One operand's share of a pipeline stage: how TMA writes it and how wgmma reads it.
#pragma once

#include "cuda/kernels/common/hopper.cuh"
#include "cuda/kernels/common/wgmma.cuh"

namespace sateen::kernels {

/// 64 16-bit elements: one row of the 128-byte swizzle.
constexpr int kStep = 64;

/// An operand's tensor maps: for whole tiles, and with a shorter box for the last.
struct OperandMaps {
  TensorMap whole;
  TensorMap edge;
};

/// kRows rows by kDepth of k. Its lines run along k, or if kTransposed, along 64 rows. Where
/// kSharers blocks of a cluster need the same tile, each loads a part and multicasts it.
///
/// Rows past the edge are left as they are where possible, since TMA takes longer to fill a line
/// with zeros than to load it. They only reach sums that are never stored.
template <int kRows, bool kTransposed, int kSharers, int kDepth = kStep>
class TmaTile {
  static constexpr bool kHasEdgeMap = !kTransposed && kSharers == 1;
  static_assert(kDepth == kStep || !kTransposed);

 public:
  static constexpr int kLineBytes = 2 * kDepth;
  static constexpr int kBytes = kRows * kLineBytes;

  SATEEN_INLINE TmaTile(const OperandMaps& maps, int row, int all_rows, int batch)
      : row_(row), batch_(batch), rows_(max(0, min(kRows, all_rows - row))) {
    map_ = kHasEdgeMap && rows_ < kRows ? &maps.edge : &maps.whole;
    if constexpr (kTransposed) rows_ = (rows_ + 63) / 64 * 64;
    if constexpr (!kTransposed && !kHasEdgeMap) rows_ = kRows;
  }

  /// What each `load` brings to a block.
  SATEEN_INLINE int bytes() const { return rows_ * kLineBytes; }

  /// The first of the lines that this block loads.
  static SATEEN_INLINE int first_line() {
    return kSharers == 1 ? 0 : cluster_rank() * ((kTransposed ? kStep : kRows) / kSharers);
  }

  SATEEN_INLINE void load(u32 to, int k, Barrier full, int more_rows = 0) const {
    const int row = row_ + more_rows;
    const int line = first_line();
#pragma unroll
    for (int run = 0; run < kRows; run += kTransposed ? 64 : kRows) {
      if (run >= rows_) break;
      const Box at = kTransposed ? Box{row + run, k + line, batch_} : Box{k, row + line, batch_};
      load_box(to + run * 128, at, full);
    }
  }

  /// The tile's rows in another batch entry.
  SATEEN_INLINE void load_entry(u32 to, int k, int batch, Barrier full) const {
    load_box(to, Box{k, row_ + first_line(), batch}, full);
  }

  /// `at` is where this block's lines start.
  SATEEN_INLINE void load_box(u32 to, auto at, Barrier full) const {
    if (rows_ == 0) return;  // A block of a cluster may lie wholly past the edge.
    if constexpr (kSharers == 1) {
      tma_load(to, *map_, at, full);
    } else {
      tma_multicast(to + first_line() * kLineBytes, *map_, at, full, (1 << kSharers) - 1);
    }
  }

  /// What to add to the tile's descriptor to start at `row`, a multiple of 64, and at `k`.
  static constexpr int descriptor_offset(int row, int k) {
    return (row * kLineBytes + k * (kTransposed ? 128 : 2)) / 16;
  }

 private:
  const TensorMap* map_;
  int row_;
  int batch_;
  int rows_;
};

}  // namespace sateen::kernels
