// The stretch of memory that a matrix lies in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "core/matrix.h"

namespace sateen::detail {

/// The elements from an array's lowest address to its highest; all of a sparse one's storage.
struct Extent {
  /// Relative to Matrix::data; below 0 if a stride is.
  std::int64_t first = 0;
  std::int64_t count = 1;
};

inline Extent extent_of(const Matrix& matrix, std::int64_t rows, std::int64_t columns,
                        const Dims& batch) {
  if (matrix.sparse) {
    return {0, static_cast<std::int64_t>(matrix.sparse->bytes / size_of(matrix.dtype))};
  }
  Extent extent;
  const auto add = [&extent](std::int64_t size, std::int64_t stride) {
    const std::int64_t reach = std::max<std::int64_t>(size - 1, 0) * stride;
    extent.first += std::min<std::int64_t>(reach, 0);
    extent.count += std::abs(reach);
  };
  add(rows, matrix.row_stride);
  add(columns, matrix.column_stride);
  for (int axis = 0; axis < batch.size(); ++axis) add(batch[axis], matrix.batch_strides[axis]);
  return extent;
}

}  // namespace sateen::detail
