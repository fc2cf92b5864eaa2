// Copies between many small strided matrices and one run of float32 without gaps.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// The most elements in a stack: 16 KB, so that those of a and b and a tile fit in L1 together.
inline constexpr int kStackFloats = 4096;

/// Evenly spaced matrices.
struct Stack {
  Strided first;
  std::int64_t entry_stride = 0;
  int entries = 0;
  int rows = 0;
  int columns = 0;

  [[nodiscard]] int size() const { return entries * rows * columns; }

  /// The distance between consecutive elements, if it is always the same.
  [[nodiscard]] std::optional<std::int64_t> spacing() const {
    const std::int64_t step = columns > 1 ? first.column_stride
                              : rows > 1  ? first.row_stride
                                          : entry_stride;
    if (rows > 1 && first.row_stride != step * columns) return std::nullopt;
    if (entries > 1 && entry_stride != step * columns * rows) return std::nullopt;
    return step;
  }

  /// Calls `visit` with each element's offset from the first, in row-major order.
  template <class Visit>
  void for_each(Visit visit) const {
    const Stack s = *this;  // A copy, which the visitor's stores cannot alias.
    for (int entry = 0; entry < s.entries; ++entry) {
      for (int row = 0; row < s.rows; ++row) {
        const std::int64_t start = entry * s.entry_stride + row * s.first.row_stride;
        for (int column = 0; column < s.columns; ++column) {
          visit(start + column * s.first.column_stride);
        }
      }
    }
  }
};

/// `to` must have room for a vector more than the stack.
void load_stack(const Kernels& kernels, const Stack& from, float* to);
void store_stack(const Kernels& kernels, float* from, const Stack& to);

}  // namespace sateen::detail::cpu
