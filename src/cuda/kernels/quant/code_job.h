// The arguments of the passes before a quantised product. Both the host and they include this.
#pragma once

#include "cuda/kernels/quant/code_layout.h"

namespace sateen::kernels {

struct DecodeJob {
  static constexpr int kThreads = 256;

  CodeLayout layout;
  const char* cells;
  /// Null to leave each out.
  const float* row_scales;
  const int* order;
  long long rows, columns;

  char* out;
  /// In bytes.
  long long row_stride, column_stride;
};

/// What is written of each token.
enum class TokenForm {
  /// Its elements, only reordered.
  elements,
  /// Its codes, as TokenLayout describes.
  bytes,
  /// Its codes as float16, which holds every one exactly, or as float32.
  halves,
  floats,
};

struct TokenJob {
  static constexpr int kMostLanes = 512;
  /// The rows, and the most batch axes beside them.
  static constexpr int kMostAxes = 17;

  const char* x;
  /// Innermost first. Strides are in bytes.
  long long axes, sizes[kMostAxes], strides[kMostAxes];
  long long column_stride;
  /// Null, or the column of x for each that is written.
  const int* order;
  long long tokens, columns;

  /// Rows are padded with zeros to 16 elements.
  char* out;
  float* scales;
  /// 0 if each token has its own.
  float scale;
};

}  // namespace sateen::kernels
