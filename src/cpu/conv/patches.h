// The rows of a convolution's implicit matrix: for each pixel, the channels of x under each tap.
#pragma once

#include <array>
#include <cstdint>

#include "core/problem.h"
#include "cpu/product/weights.h"
#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// One thread's strip of patches. Float32 patches that touch no padding are read where they lie,
/// whatever x's strides; other strips are copied.
class PatchStrip {
 public:
  /// `depth` is that of the deepest block.
  PatchStrip(const Kernels& kernels, const Product& problem, std::int64_t depth, Arena& arena);

  /// Takes the block's part of the patches of up to kTileRows consecutive pixels.
  void read(std::int64_t pixel, int rows, const Block& block);
  /// The product's `a` is ignored.
  void multiply(TileProduct product) const;

 private:
  /// An image and a group of x, and the place of a pixel's first tap.
  struct Corner {
    std::int64_t offset;
    std::int64_t y;
    std::int64_t x;
  };

  void list_offsets(const Block& block);
  /// Copies the patches of pixels that lie side by side, from the strip's row `row`.
  void copy(const Corner& first, int row, int rows, const Block& block) const;
  /// Copies one float32 patch by its offsets, for channels that are too few or far apart for
  /// vectors.
  void gather(const Corner& corner, int row, const Block& block) const;

  const Kernels& kernels_;
  const Product& problem_;
  const Convolution& conv_;
  Rows copy_;
  /// From a patch's first element to each of a block's, and that block's first k.
  std::int64_t* offsets_;
  std::int64_t listed_k_ = -1;
  std::array<const float*, kTileRows> patches_ = {};
  bool in_place_ = false;
};

}  // namespace sateen::detail::cpu
