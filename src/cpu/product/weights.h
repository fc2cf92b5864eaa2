// The layout of b: panels a few vectors wide, each holding its k rows one after another, so that
// the multiply loop reads memory in order. The last panel is padded with zeros to a whole vector.
#pragma once

#include <array>
#include <cstdint>

#include "core/problem.h"
#include "cpu/runtime/batch.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// Lays a weight out as panels of its own type. In the result's matrix, `row_stride` leads from one
/// panel to the next and `column_stride` along k.
Packed pack_weight(const Kernels& kernels, const TensorView& weight);

/// A range of each part of b, which is multiplied while it is in L2.
struct Block {
  /// Of entries that share b.
  std::int64_t group = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
  std::int64_t k = 0;
  std::int64_t depth = 0;

  friend bool operator==(const Block&, const Block&) = default;
};

/// Whether the multiply loops can read b where it lies.
bool can_read_in_place(const Kernels& kernels, const Product& problem);

/// Gives one thread the blocks of b, in place or as a float32 copy.
class WeightReader {
 public:
  using Parts = std::array<Panels, kMaxParts>;

  /// `depth` and `columns` are those of the largest block. If `convolution` is given, `problem` is
  /// its flat form, and a raw b is copied from its filters.
  WeightReader(const Kernels& kernels, const Product& problem, const Batch& batch, bool copies,
               std::int64_t depth, std::int64_t columns, Arena& arena, const Product* convolution);

  /// The result is valid until the next call. A block is not copied twice in a row.
  const Parts& read(const Block& block);
  /// The loop that takes what `read` returns.
  [[nodiscard]] Kernels::Multiply multiply() const {
    return along_k_ ? kernels_.multiply_inner : kernels_.multiply_outer;
  }
  [[nodiscard]] bool along_k() const { return along_k_; }
  /// Whether b is read in place, and its memory runs along n.
  [[nodiscard]] bool along_n() const { return !copies_ && !along_k_ && !problem_.packed; }
  /// The memory that `read` will touch for one part of the block.
  [[nodiscard]] Region region(const Block& block, int part) const;

 private:
  /// Where the block lies in b itself; if b is packed, from the panel that holds its first column.
  [[nodiscard]] Panels locate(const Block& block, int part) const;
  /// The columns of that panel that precede the block.
  [[nodiscard]] std::int64_t skipped(int part) const;
  void copy_panel(const Panels& from, std::int64_t skip, std::int64_t depth, std::int64_t columns,
                  float* to) const;

  const Kernels& kernels_;
  const Product& problem_;
  const Product* convolution_;
  const Batch& batch_;
  bool copies_;
  /// Whether b is read in place, as inner products.
  bool along_k_;
  /// Whether b is read in place, but for a last panel whose rows end within a vector.
  bool copies_edge_;
  std::int64_t part_floats_;
  float* copy_;
  Block current_;
  Parts parts_;
};

}  // namespace sateen::detail::cpu
