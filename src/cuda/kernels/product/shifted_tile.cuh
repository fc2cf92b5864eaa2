// An AsyncTile for lines at any alignment, which are read in place.
#pragma once

#include "cuda/kernels/product/async_tile.cuh"

namespace sateen::kernels {

/// cp.async copies the aligned 16-byte pieces around each line, so in shared memory every line is
/// shifted by its own misalignment. Fragments are then gathered an element at a time: eight loads
/// in place of one ldmatrix, which still outruns device memory.
template <class Config, int kRows, bool kTransposed>
class ShiftedTile {
  static constexpr int kSize = size_of(Config::kInput);

 public:
  static constexpr int kStep = 128 / kSize;

 private:
  static constexpr int kLines = kTransposed ? kStep : kRows;
  static constexpr int kLength = kTransposed ? kRows : kStep;
  static constexpr int kPitch = kLength * kSize + 16;

 public:
  static constexpr int kBytes = kLines * kPitch;

  /// A step moves every line by a multiple of 16 bytes, so the shifts never change.
  SATEEN_INLINE ShiftedTile(const View<Config>& view, const char* first, const char* end)
      : first_(first), end_(end), stride_(kTransposed ? view.column_stride : view.row_stride) {}

  SATEEN_INLINE void copy(u32 to, i64 skip, int rows, int k_left) const {
    constexpr int kAcross = kPitch / 16;
    const int lines = kTransposed ? k_left : rows;
    const int length = min(kTransposed ? rows : k_left, kLength) * kSize;
#pragma unroll
    for (int round = 0; round < kLines * kAcross; round += Config::kThreads) {
      const u32 piece = round + threadIdx.x;
      const int line = piece / kAcross;
      // Rows past the edge reach no stored sum, but lines past the end of k must be zero.
      if (line >= kLines || (!kTransposed && line >= lines)) break;
      const int start = int(piece % kAcross * 16) - shift(line);
      const char* from = first_ + skip + line * stride_ + start;
      const int bytes = line < lines ? max(0, min(length - start, 16)) : 0;
      if (bytes > 0 && from + 16 > end_) {
        copy_last_piece(to + 16 * piece, from, bytes);
      } else {
        copy_async_cached(to + 16 * piece, from, bytes);
      }
    }
  }

  template <bool kIsA>
  SATEEN_INLINE void read(u32 (&fragment)[4], u32 tile, int first_row, int first_k) const {
    const auto at = [&](int row, int k) {
      const int line = kTransposed ? k : row;
      // Lines 8 apart have the same shift.
      return tile + line * kPitch + shift(line % 8) + (kTransposed ? row : k) * kSize;
    };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = first_row + 8 * (kIsA ? i % 2 : i / 2) + lane_index() / 4;
      const int k = first_k + (16 * (kIsA ? i / 2 : i % 2) + 4 * (lane_index() % 4)) / kSize;
      if constexpr (kSize == 4) {
        fragment[i] = round_to_tf32(load_shared_word(at(row, k)));
      } else {
        fragment[i] =
            __byte_perm(load_shared_half(at(row, k)), load_shared_half(at(row, k + 1)), 0x5410);
      }
    }
  }

 private:
  /// cp.async may fetch all 16 bytes even when it keeps fewer, so it must not be given the piece in
  /// which the array ends.
  static SATEEN_INLINE void copy_last_piece(u32 to, const char* from, int bytes) {
#pragma unroll 1
    for (int at = 0; at < 16; at += 4) {
      const auto half = [&](int i) { return i < bytes ? load_bits<Type::float16>(from + i) : 0; };
      store_shared_word(to + at, half(at) | half(at + 2) << 16);
    }
  }

  SATEEN_INLINE int shift(u32 line) const {
    return (u32(reinterpret_cast<u64>(first_)) + line * u32(stride_)) % 16;
  }

  const char* first_;
  const char* end_;
  i64 stride_;
};

}  // namespace sateen::kernels
