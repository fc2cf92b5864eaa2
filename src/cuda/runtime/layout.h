// Questions about how a matrix lies in memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "core/problem.h"

namespace sateen::detail::cuda {

inline Matrix transposed(Matrix matrix) {
  std::swap(matrix.row_stride, matrix.column_stride);
  return matrix;
}

/// Whether every row is contiguous and starts at a multiple of `bytes`.
inline bool has_aligned_rows(const Matrix& matrix, std::int64_t columns, int bytes) {
  const auto aligned = [&](std::int64_t stride) {
    return stride * size_of(matrix.dtype) % bytes == 0;
  };
  return (matrix.column_stride == 1 || columns == 1) &&
         reinterpret_cast<std::uintptr_t>(matrix.data) % bytes == 0 && aligned(matrix.row_stride) &&
         std::ranges::all_of(matrix.batch_strides, aligned);
}

/// Whether every row is made of whole, aligned 16-byte pieces.
inline bool has_whole_pieces(const Matrix& matrix, std::int64_t columns) {
  return has_aligned_rows(matrix, columns, 16) && columns * size_of(matrix.dtype) % 16 == 0;
}

/// A convolution's filter as a batch of matrices, one for each tap of each group. The taps take the
/// batch axes of the images and of the height.
inline Matrix filter_taps(const Product& p) {
  Matrix taps = p.b;
  taps.batch_strides[Convolution::kImages] = p.conv->height.tap_stride;
  taps.batch_strides[Convolution::kHeight] = p.conv->width.tap_stride;
  return taps;
}
inline Dims tap_counts(const Product& p) {
  return {p.conv->height.taps, p.batch[Convolution::kGroups], p.conv->width.taps};
}

/// Whether a column's elements lie closer together than a row's. An axis that does not move, being
/// broadcast or of one entry, is never the close one.
inline bool is_column_major(const Matrix& matrix) {
  if (matrix.row_stride == 0) return false;
  return matrix.column_stride == 0 || std::abs(matrix.row_stride) < std::abs(matrix.column_stride);
}

/// The same problem with every matrix transposed: b @ a.T.
inline Product swapped(Product problem) {
  std::swap(problem.m, problem.n);
  std::swap(problem.a, problem.b);
  for (Matrix& operand : problem.operands) operand = transposed(operand);
  for (Matrix& index : problem.indices) index = transposed(index);
  for (Matrix& output : problem.outputs) output = transposed(output);
  return problem;
}

}  // namespace sateen::detail::cuda
