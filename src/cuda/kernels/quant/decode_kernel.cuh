// Writes a quantised weight as ordinary floats.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/quant/code_job.h"

namespace sateen::kernels {

template <Code kCode>
SATEEN_INLINE float code_value(u32 bits) {
  if constexpr (kCode == Code::int8) return static_cast<signed char>(bits);
  if constexpr (kCode == Code::int4) return int(bits & 15) - 8;
  if constexpr (kCode == Code::float16) return to_float<Type::float16>(bits);
  if constexpr (kCode == Code::bfloat16) return to_float<Type::bfloat16>(bits);
  // With one more bit of exponent, FP8 is a float16 whose bias is larger by 8.
  return to_float<Type::float16>((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0f;
}

template <Code kCode>
SATEEN_INLINE float element_of(const CodeLayout& layout, const char* cell, int row, int column,
                               float row_scale) {
  const auto bits_at = [cell](int bit) {
    return reinterpret_cast<const u32*>(cell)[bit / 32] >> bit % 32;
  };
  const auto float_at = [cell](int byte) { return *reinterpret_cast<const float*>(cell + byte); };
  int kept = column;
  if (layout.sparse) {
    const int two = bits_at(layout.positions(row, column / 4));
    const bool second = (two >> 2 & 3) == column % 4;
    if (!second && (two & 3) != column % 4) return 0.0f;
    kept = column / 4 * 2 + second;
  }
  float value = code_value<kCode>(bits_at(layout.code(row, kept)));
  if (layout.zero_points)
    value -= float_at(layout.scale(row, column) + CodeLayout::kZeroPointOffset);
  return value * (layout.group > 0 ? float_at(layout.scale(row, column)) * row_scale : row_scale);
}

template <Code kCode, Type kType, int kBits, int kSparse, int kInMatrices>
SATEEN_INLINE void decode(const DecodeJob& job) {
  constexpr int kRows = CodeLayout::kRows, kColumns = CodeLayout::kColumns;
  const CodeLayout layout{kBits, kSparse, kInMatrices, job.layout.group, job.layout.zero_points};
  const i64 across = (job.columns + kColumns - 1) / kColumns;
  wait_for_predecessor();
  for (i64 cell = blockIdx.x; cell < (job.rows + kRows - 1) / kRows * across; cell += gridDim.x) {
    const i64 top = cell / across * kRows;
    const i64 column = cell % across * kColumns + threadIdx.x % kColumns;
    if (column >= job.columns) continue;
    char* const out = job.out + (job.order ? job.order[column] : column) * job.column_stride;
    const int rows = min(job.rows - top, i64{kRows});
#pragma unroll 4
    for (int row = threadIdx.x / kColumns; row < rows; row += DecodeJob::kThreads / kColumns) {
      store_element<kType>(out + (top + row) * job.row_stride,
                           element_of<kCode>(layout, job.cells + cell * layout.cell_bytes(), row,
                                             threadIdx.x % kColumns,
                                             job.row_scales ? job.row_scales[top + row] : 1));
    }
  }
}

}  // namespace sateen::kernels
