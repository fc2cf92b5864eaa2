// The arguments of the kernels that prune and expand. Both the host and the kernels include this.
#pragma once

#include "cuda/kernels/sparse/sparse_layout.h"

namespace sateen::kernels {

/// An array whose leading axes are its rows. Strides are in bytes.
struct Rows {
  static constexpr int kMaxAxes = 16;

  char* data;
  long long column_stride;
  /// Innermost first.
  long long axes;
  long long sizes[kMaxAxes];    // NOLINT(modernize-avoid-c-arrays): NVRTC has no std::array.
  long long strides[kMaxAxes];  // NOLINT(modernize-avoid-c-arrays)

  [[nodiscard]] constexpr char* row(long long index) const {
    char* start = data;
    for (int axis = 0; axis < axes; ++axis) {
      start += index % sizes[axis] * strides[axis];
      index /= sizes[axis];
    }
    return start;
  }
};

struct SparseJob {
  static constexpr int kThreads = 256;
  /// A sum for each column of a step, two addresses for each row, and the step's kept columns.
  static constexpr int kSharedBytes = SparseLayout::kStepGroups * 256 * 4 + 256 * 16 + 64;

  char* sparse;
  SparseLayout layout;
  long long rows;
  long long columns;
  /// Pruning writes the rows from `first_row` to `padded_rows`; those past `rows` are padding.
  long long first_row;
  long long padded_rows;
  Rows dense;
  /// Without data, scores are magnitudes.
  Rows scores;
};

}  // namespace sateen::kernels
