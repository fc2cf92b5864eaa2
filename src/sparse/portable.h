// The portable form of a tensor: the shapes of its arrays, and the rules that its indices keep.
#pragma once

#include <string>

#include "core/sparse.h"

namespace sateen::detail {

/// Positions 0 and 1, in the half of a byte that an odd number of groups leaves over.
inline constexpr std::uint8_t kSparePositions = 4;

struct PortableTensor {
  Dims shape;
  Portable matrix;
};

/// The product of all axes but the last, which must exist.
inline std::int64_t rows_of(const Dims& shape) {
  return Dims(shape.begin(), shape.end() - 1).product();
}

inline Dims values_shape(const SparseForm& form) { return {form.rows, form.groups(), 2}; }
inline Dims positions_shape(const SparseForm& form) { return {form.rows, (form.groups() + 1) / 2}; }
inline Dims columns_shape(const SparseForm& form) { return {form.row_blocks(), form.groups(), 4}; }

/// Whether the element is 0 or -0.
bool is_zero(const std::byte* element, DType dtype);

/// The first rule that the matrix breaks, or nothing. Its arrays must have the right sizes.
std::string find_fault(const Portable& matrix);

}  // namespace sateen::detail
