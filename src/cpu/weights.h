// The layout of b: panels a few vectors wide, each holding its k rows one after another, so that
// the multiply loop reads memory in order. The last panel is padded with zeros to a whole vector.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/prefetch.h"

namespace sateen::detail::cpu {

/// Lays a weight out as panels of its own type. In the result's matrix, `row_stride` leads from one
/// panel to the next and `column_stride` along k.
Packed pack_weight(const Kernels& kernels, const TensorView& weight);

/// A range of b that is multiplied while it is in L2.
struct Block {
  std::int64_t entry = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
  std::int64_t k = 0;
  std::int64_t depth = 0;

  friend bool operator==(const Block&, const Block&) = default;
};

/// Whether the multiply loops can read b where it lies.
bool can_read_in_place(const Problem& problem);

/// Gives one thread the blocks of b, in place or as a float32 copy.
class WeightReader {
 public:
  /// `copy_floats` is the size of the largest block, or 0 to read in place.
  WeightReader(const Kernels& kernels, const Problem& problem, std::int64_t copy_floats,
               Arena& arena);

  /// The result is valid until the next call. A block is not copied twice in a row.
  Panels read(const Block& block);
  /// The loop that takes what `read` returns.
  [[nodiscard]] Kernels::Multiply multiply() const {
    return copies_ || problem_.packed ? kernels_.multiply_outer : kernels_.multiply_inner;
  }
  /// The memory that `read` will touch for the block.
  [[nodiscard]] Region region(const Block& block) const;

 private:
  /// Where the block lies in b itself.
  [[nodiscard]] Panels locate(const Block& block) const;

  const Kernels& kernels_;
  const Problem& problem_;
  bool copies_;
  float* copy_;
  const std::byte* copied_from_ = nullptr;
  Block copied_;
};

}  // namespace sateen::detail::cpu
