// A strip of a sparse a, decoded once for all the panels of a block of b.
#pragma once

#include <array>
#include <cstdint>

#include "core/problem.h"
#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"
#include "cpu/sparse/layout.h"

namespace sateen::detail::cpu {

class SparseStrip {
 public:
  /// `depth` is that of the largest block.
  SparseStrip(const Kernels& kernels, const Matrix& a, std::int64_t depth, Arena& arena);

  /// Decodes the matrix's row `first` and those that follow it by its row stride. `k` is the first
  /// column of a group.
  void read(std::int64_t first, int rows, std::int64_t k, std::int64_t depth);
  /// The tile's b is float32 panels, and the strip stands in for its a.
  void multiply(const TileProduct& tile) const;

 private:
  const Kernels& kernels_;
  const Matrix& a_;
  SparseLayout layout_;
  /// Both have kTileRows entries for each kept value of a row.
  float* values_;
  std::uint32_t* offsets_;
  /// The values before they are widened.
  std::byte* narrow_;
  /// How many values every row has, and how many each has with those of a last group that the
  /// matrix's edge cuts. Padding is left out, because b has no row for it.
  std::int64_t common_ = 0;
  std::array<std::int64_t, kTileRows> counts_ = {};
};

}  // namespace sateen::detail::cpu
