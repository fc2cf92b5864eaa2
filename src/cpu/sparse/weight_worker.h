// The loop nest for a sparse b: a block of a is laid out once, and the bands of b pass by.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/product/blocking.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/partition.h"
#include "cpu/simd/kernels.h"
#include "cpu/sparse/layout.h"

namespace sateen::detail::cpu {

/// One thread's share of a call. Rows of a count through all the batch entries.
class SparseWeightWorker {
 public:
  SparseWeightWorker(const Kernels& kernels, const Product& problem, const Partition& parts,
                     const Blocking& blocking, Epilogue& epilogue, Arena& arena);

  void run(std::int64_t task);

 private:
  /// A tile's columns of one part of b lie in this many rows of whole bands.
  static constexpr int kBandedColumns = kTileColumns + kBandRows;

  void multiply_cell(Range columns);
  /// Makes `a_` hold `rows_` by `depth_` as float32, padded with zeros to whole groups.
  void lay_out_a();
  /// Each adds the product of `a_` and the bands that hold some rows of b to `sums`.
  void multiply_indexed(Range b_rows, float* sums);
  void multiply_shuffled(Range b_rows, float* sums);
  /// Runs the epilogue on all of `rows_`, for one tile's columns.
  void finish(Range columns, float* sums);

  /// The band that starts at a row of b, within `depth_`.
  [[nodiscard]] Band band(std::int64_t row) const;
  [[nodiscard]] int height() const { return static_cast<int>(rows_.end - rows_.begin); }
  /// Calls `use(entry, row in the entry, row in rows_, count)` on runs of at most `most` rows.
  template <class Use>
  void for_runs(int most, Use use) const;

  const Kernels& kernels_;
  const Product& problem_;
  const Partition& parts_;
  Epilogue& epilogue_;
  SparseLayout b_;
  Pattern pattern_;
  /// Whether the rows of a lie along the lanes, which transposes `a_` and the sums.
  bool indexed_;
  bool splits_k_;
  /// Rows of a that a block has room for.
  std::int64_t capacity_;
  /// Floats of the sums for one part of one tile.
  std::int64_t part_floats_;
  float* sums_;
  Rows a_;

  /// For the indexed loop: the groups that it takes at once, and their values and offsets.
  std::int64_t step_groups_ = 0;
  float* values_ = nullptr;
  std::uint32_t* offsets_ = nullptr;
  /// Some rows of a tile's sums, transposed back.
  float* upright_ = nullptr;

  /// For the shuffled loop: the columns of a strip of `a_` that one block of V rows keeps.
  Rows gathered_;

  /// The present block of a, and the first row and column of the one in `a_`.
  Range rows_;
  Range depth_;
  std::int64_t laid_row_ = -1;
  std::int64_t laid_k_ = -1;
};

}  // namespace sateen::detail::cpu
