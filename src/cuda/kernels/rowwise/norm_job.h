// The arguments of the normalisation kernel. Both the host and the kernel include this.
#pragma once

namespace sateen::kernels {

/// Strides are in bytes, and every array is made of whole, aligned 16-byte pieces.
struct NormJob {
  /// A block turns this many rows: 64 bytes of each feature.
  static constexpr int kTurnedRows = 32;

  const char* from;
  /// Either may be null.
  const char* weight;
  const char* bias;
  char* to;
  long long from_stride;
  /// From row to row, or if the result is feature-major, from feature to feature.
  long long to_stride;
  int rows;
  int pieces;
  float epsilon;
};

}  // namespace sateen::kernels
