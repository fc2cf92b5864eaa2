// The arguments of code_kernels.cuh. Both the host and the kernels include this.
#pragma once

namespace sateen::kernels {

/// In the order of sateen::QuantizedFormat.
enum class Code { int8, fp8, int4, float16, bfloat16 };

/// The arrays are those of the portable form (core/quantized.h), and null if the weight lacks them.
struct DecodeJob {
  static constexpr int kThreads = 256;

  const unsigned char* codes;
  const unsigned char* positions;
  const float* scales;
  const float* zero_points;
  const int* order;
  long long rows, columns, group_size, groups, row_bytes, position_bytes;

  char* out;
  /// In bytes.
  long long row_stride, column_stride;
};

struct TokenJob {
  /// A warp takes one token at a time.
  static constexpr int kThreads = 128;
  /// The rows, and the most batch axes beside them.
  static constexpr int kMostAxes = 17;

  const char* x;
  /// Innermost first. Strides are in bytes.
  long long axes, sizes[kMostAxes], strides[kMostAxes];
  long long column_stride;
  long long tokens, columns;

  char* out;
  long long out_stride;
  /// 0 if each token has its own.
  float scale;
};

}  // namespace sateen::kernels
