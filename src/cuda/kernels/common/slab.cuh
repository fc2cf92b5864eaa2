// A slab: 16 rows of a warp's tile, on their way between registers and global memory.
//
// Registers have the tensor cores' layout. Lane 4g + q holds, of each 16x16 block, four pairs of
// neighbours: pair p is in row g + 8 (p % 2), columns 8 (p / 2) + 2q and the next.
#pragma once

#include "cuda/kernels/common/ptx.cuh"

namespace sateen::kernels {

using Block = float[8];

/// A rectangle of a matrix in global memory, with the part of it that exists.
struct Window {
  char* data;
  i64 row_stride;
  i64 column_stride;
  int rows;
  int columns;

  /// The transpose of what lies `down` rows and `across` columns further on.
  SATEEN_INLINE Window transposed_at(int down, int across) const {
    return {data + down * row_stride + across * column_stride, column_stride, row_stride,
            columns - across, rows - down};
  }
};

/// Moves a block straight between registers and a window, whose column `first` it starts at.
template <Type kType, bool kPairs>
struct DirectBlock {
  static constexpr int kSize = size_of(kType);

  static SATEEN_INLINE void load(Block& values, const Window& window, int first) {
    for_each_pair(window, first, [&](int i, const char* address, i64 next, bool one, bool two) {
      float2 pair = {0.0f, 0.0f};
      if constexpr (!kPairs) {
        if (one) pair.x = to_float<kType>(load_bits<kType>(address));
        if (two) pair.y = to_float<kType>(load_bits<kType>(address + next));
      } else if constexpr (kType == Type::float32) {
        if (one) pair = *reinterpret_cast<const float2*>(address);
      } else {
        pair = unpack_pair<kType>(one ? *reinterpret_cast<const u32*>(address) : 0);
      }
      values[i] = pair.x;
      values[i + 1] = pair.y;
    });
  }

  static SATEEN_INLINE void store(const Window& window, int first, const Block& values) {
    for_each_pair(window, first, [&](int i, char* address, i64 next, bool one, bool two) {
      if constexpr (!kPairs) {
        if (one) store_element<kType>(address, values[i]);
        if (two) store_element<kType>(address + next, values[i + 1]);
      } else if constexpr (kType == Type::float32) {
        if (one) *reinterpret_cast<float2*>(address) = {values[i], values[i + 1]};
      } else {
        if (one) *reinterpret_cast<u32*>(address) = pack_pair<kType>(values[i], values[i + 1]);
      }
    });
  }

 private:
  template <class Visit>
  static SATEEN_INLINE void for_each_pair(const Window& window, int first, Visit visit) {
    const int row = lane_index() / 4;
    const int column = lane_index() % 4 * 2;
    const i64 step = kPairs ? kSize : window.column_stride;
    char* const corner = window.data + row * window.row_stride + column * step;
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const int down = pair % 2 * 8;
      const int across = first + pair / 2 * 8;
      const bool inside = row + down < window.rows;
      visit(2 * pair, corner + down * window.row_stride + across * step, step,
            inside && column + across < window.columns,
            inside && column + across + 1 < window.columns);
    }
  }
};

/// A slab of 16-bit elements in shared memory, private to a warp, swizzled as TMA expects.
template <int kColumns>
struct StagedSlab {
  static constexpr int kRowBytes = 2 * kColumns;
  static constexpr int kPiecesPerRow = kRowBytes / 16;

  u32 address;

  /// With kTransposed, the block's columns are the slab's rows.
  template <Type kType, bool kTransposed = false>
  SATEEN_INLINE void load(Block& values, int first) const {
    u32 pairs[4];
    if constexpr (kTransposed) load_matrices_transposed(pairs, matrix_column(first));
    if constexpr (!kTransposed) load_matrices(pairs, matrix_row(first));
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const float2 pair = unpack_pair<kType>(pairs[p]);
      values[2 * p] = pair.x;
      values[2 * p + 1] = pair.y;
    }
  }

  template <Type kType, bool kTransposed = false>
  SATEEN_INLINE void store(int first, const Block& values) const {
    u32 pairs[4];
#pragma unroll
    for (int p = 0; p < 4; ++p) pairs[p] = pack_pair<kType>(values[2 * p], values[2 * p + 1]);
#if __CUDA_ARCH__ >= 900
    if constexpr (kTransposed) store_matrices_transposed(matrix_column(first), pairs);
    if constexpr (!kTransposed) store_matrices(matrix_row(first), pairs);
#else
    static_assert(!kTransposed);
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      store_shared_word(at(lane_index() / 4 + p % 2 * 8, first + p / 2 * 8 + lane_index() % 4 * 2),
                        pairs[p]);
    }
#endif
  }

  /// Starts an asynchronous copy from a window of whole, aligned 16-byte pieces.
  SATEEN_INLINE void fetch(const Window& window) const {
    for_each_piece(window, [](u32 shared, const char* global) { copy_async(shared, global, 16); });
  }

  SATEEN_INLINE void flush_vectors(const Window& window) const {
    for_each_piece(window, [](u32 shared, char* global) {
      *reinterpret_cast<uint4*>(global) = load_shared_vector(shared);
    });
  }

  /// For rows at any alignment: neighbouring lanes still write neighbouring elements.
  SATEEN_INLINE void flush_elements(const Window& window) const {
    constexpr int kAcross = kColumns < 32 ? kColumns : 32;
    constexpr int kDown = 32 / kAcross;
    const int column = lane_index() % kAcross;
    const int top = lane_index() / kAcross;
    char* row_start = window.data + top * window.row_stride + 2 * column;
#pragma unroll 4
    for (int row = top; row < top + kSlabRows; row += kDown) {
#pragma unroll
      for (int across = 0; across < kColumns; across += kAcross) {
        const u16 value = load_shared_half(at(row, column + across));
        if (row < window.rows && column + across < window.columns) {
          *reinterpret_cast<u16*>(row_start + 2 * across) = value;
        }
      }
      row_start += kDown * window.row_stride;
    }
  }

  SATEEN_INLINE u32 at(int row, int column) const {
    return address + swizzle<kRowBytes>(row * kRowBytes + 2 * column);
  }

 private:
  SATEEN_INLINE u32 matrix_row(int first) const {
    return at(lane_index() % 16, first + lane_index() / 16 * 8);
  }

  SATEEN_INLINE u32 matrix_column(int first) const {
    return at(lane_index() / 16 * 8 + lane_index() % 8, first + lane_index() / 8 % 2 * 8);
  }

  template <class Visit>
  SATEEN_INLINE void for_each_piece(const Window& window, Visit visit) const {
    const int top = lane_index() / kPiecesPerRow;
    const int column = lane_index() % kPiecesPerRow * 8;
    char* const corner = window.data + top * window.row_stride + 2 * column;
#pragma unroll
    for (int down = 0; down < kSlabRows; down += 32 / kPiecesPerRow) {
      if (top + down < window.rows && column < window.columns) {
        visit(at(top + down, column), corner + down * window.row_stride);
      }
    }
  }
};

}  // namespace sateen::kernels
