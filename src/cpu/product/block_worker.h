// The loop nest within a task: blocks of b, strips of a, tiles.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/problem.h"
#include "cpu/conv/patches.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/product/weights.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/partition.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/simd/kernels.h"
#include "cpu/sparse/strip.h"

namespace sateen::detail::cpu {

/// One thread's share of a call.
class BlockWorker {
 public:
  /// If `convolution` is given, `problem` is its flat form, and it supplies a and a raw b.
  BlockWorker(const Kernels& kernels, const Product& problem, const Partition& parts, bool copies_b,
              Epilogue& epilogue, Arena& arena, const Product* convolution = nullptr);

  void run(std::int64_t task);

 private:
  /// A group of entries, a part of the columns and a part of the rows.
  using Cell = Grid<std::int64_t>;

  [[nodiscard]] Block block_of(const Cell& cell, std::int64_t k_part) const;
  /// Multiplies some rows of a, which may span entries, by one block of b.
  void multiply_block(Range rows, const Block& block, const Block& next);
  /// Does the rows that lie in one entry, a strip of at most kTileRows rows at a time.
  void multiply_rows(std::int64_t entry, Range rows, const Block& block, float* sums);
  /// Adds to the sums of each tile of the strip, and finishes the tile if the block is its last.
  void multiply_strip(std::int64_t row, int rows, Rows a, const Block& block, float* sums);
  /// All of the rows in tall tiles, for a k that is small and has one block.
  void multiply_tall(std::int64_t entry, Range rows, const Block& block);
  void multiply_patches(std::int64_t pixel, const Block& block, const TileProduct& tile);
  /// As `multiply_strip` in one call for the whole width, for shallow blocks of a b that runs along
  /// n.
  void sweep_strip(std::int64_t row, int rows, Rows a, const Block& block, float* sums);
  /// `a` is the entry's, from the block's first column. A sparse strip goes to `sparse_a_`, and a
  /// convolution's to `patches_`.
  Rows read_a(std::int64_t entry, const Strided& a, std::int64_t row, int rows, const Block& block);

  /// The steps that the multiply loop takes for a tile of the block.
  [[nodiscard]] std::int64_t steps(const Block& block, std::int64_t columns) const;
  [[nodiscard]] std::int64_t panels_in(std::int64_t columns) const;

  const Kernels& kernels_;
  const Product& problem_;
  const Partition& parts_;
  Epilogue& epilogue_;
  bool splits_k_;
  bool a_in_place_;
  bool a_stays_cached_;
  std::int64_t block_columns_;
  WeightReader weights_;
  const WeightReader::Parts* b_ = nullptr;
  /// A row of the sums holds this many columns of each part of the product.
  std::int64_t part_columns_;
  /// One tile, or all of a cell's if k has several blocks. Partial sums cannot wait in an output,
  /// which may be narrower than float32 or be an operand too.
  Rows sums_;
  Rows a_copy_;
  std::optional<SparseStrip> sparse_a_;
  std::optional<PatchStrip> patches_;
  bool sweeps_;
  bool tall_;
  Lookahead next_a_;
  std::array<Lookahead, kMaxParts> next_b_;
  PrefetchList prefetches_;
};

}  // namespace sateen::detail::cpu
