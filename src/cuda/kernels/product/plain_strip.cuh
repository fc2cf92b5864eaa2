// A strip of a 16-bit weight, for strip_kernel.cuh. Its rows are whole 16-byte pieces.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/product/strip_queue.h"

namespace sateen::kernels {

template <class Config>
class PlainStrip {
 public:
  static constexpr int kBytes = StripQueue::kPlainBytes;

  SATEEN_INLINE PlainStrip(const Arguments<Config>& args, int row)
      : args_(args),
        first_(args.a.data + (row + lane_index() / 16) * args.a.row_stride),
        rows_(remaining(args.m, row) - lane_index() / 16) {}

  /// Rows past the edge stay as they are, and only reach sums that are never stored.
  SATEEN_INLINE void copy(u32 to, int part, int step) const {
    const int feature = step * StripQueue::kStep + lane_index() % 16 * 8;
    const bool inside = feature < int(args_.k);
    const char* from = first_ + part * args_.m * args_.a.row_stride + (inside ? 2 * feature : 0);
    to += lane_index() / 16 * StripQueue::kPitch + lane_index() % 16 * 16;
#pragma unroll
    for (int row = 0; row < kSlabRows; row += 2, from += 2 * args_.a.row_stride) {
      if (row < rows_) copy_async(to + row * StripQueue::kPitch, from, inside ? 16 : 0);
    }
  }

  /// Adds a step to two chains of four sums. `b` is each 32 features of the tokens.
  static SATEEN_INLINE void multiply(float* sums, u32 strip, const u32 (&b)[4][4]) {
    strip += lane_index() % 16 * StripQueue::kPitch + lane_index() / 16 * 16;
#pragma unroll
    for (int slice = 0; slice < 8; ++slice) {
      u32 a[4];
      load_matrices(a, strip + 32 * slice);
      mma<Config::kInput>(sums + slice % 2 * 4, a, b[slice / 2] + slice % 2 * 2);
    }
  }

 private:
  const Arguments<Config>& args_;
  /// Of the rows that this lane copies: the first, and how many of the strip's lie from there on.
  const char* first_;
  int rows_;
};

}  // namespace sateen::kernels
