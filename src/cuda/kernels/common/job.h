// What every family's job starts from. Both the host and the kernels include this.
//
// A job holds a family's sizes and settings, names itself in `kName`, and lists its own arrays in
// `Inputs<View>`.
#pragma once

namespace sateen::kernels {

struct JobBase {
  /// The result's rows, and the columns of one part of it.
  long long m, n;
  /// As in core/problem.h.
  long long backwards = 0;
};

/// Strides are in bytes. Those of the batch follow it.
struct MatrixView {
  char* data;
  long long row_stride;
  long long column_stride;
};

}  // namespace sateen::kernels
