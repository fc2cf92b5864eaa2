// Rows of q, k or v in shared memory, read by a whole block from any layout. Each row is 16 bytes
// longer than its elements, so that eight rows meet every bank.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/ptx.cuh"

namespace sateen::kernels {

/// It holds elements of type kHeld. With kAsync, the matrix is of that type, and its rows are
/// contiguous, aligned pieces of 16 bytes.
template <class Config, Type kHeld, int kRows, int kColumns, bool kAsync>
struct PaddedTile {
  static constexpr int kSize = size_of(kHeld);
  static constexpr int kPitch = kColumns * kSize + 16;
  static constexpr int kBytes = kRows * kPitch;

  /// From `first_row` on, with zeros outside the matrix's `rows` and `columns`. The tile is
  /// complete after wait_for_all_copies and a barrier.
  static SATEEN_INLINE void load(u32 to, const View<Config>& view, const Position<Config>& at,
                                 int first_row, int rows, int columns) {
    constexpr int kWidth = 16 / kSize;
    constexpr int kAcross = kColumns / kWidth;
    const char* const entry = view.entry(at);
#pragma unroll(kAsync ? 4 : 1)
    for (u32 piece = threadIdx.x; piece < kRows * kAcross; piece += Config::kThreads) {
      const int row = first_row + piece / kAcross;
      const int column = piece % kAcross * kWidth;
      const int count = u32(row) < u32(rows) ? min(max(columns - column, 0), kWidth) : 0;
      const u32 place = to + piece / kAcross * kPitch + column * kSize;
      const char* const from =
          entry + row * view.row_stride + column * (kAsync ? kSize : view.column_stride);
      if constexpr (kAsync) {
        copy_async(place, count > 0 ? from : entry, count * kSize);
      } else {
        copy_elements(place, from, view.column_stride, count);
      }
    }
  }

 private:
  static SATEEN_INLINE void copy_elements(u32 to, const char* from, i64 stride, int count) {
    constexpr Type kInput = Config::kInput;
    const auto bits = [&](int i) {
      return load_bits_if<size_of(kInput)>(i < count, from + i * stride);
    };
    u32 words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kSize == 2) words[i] = bits(2 * i) | bits(2 * i + 1) << 16;
      if constexpr (kSize == 4) words[i] = __float_as_uint(to_float<kInput>(bits(i)));
    }
    store_shared_vector(to, words);
  }
};

}  // namespace sateen::kernels
