// Writes a 16x16 block of results as part of a 2:4 matrix.
#pragma once

#include "cuda/kernels/common/slab.cuh"
#include "cuda/kernels/sparse/sparse_element.cuh"

namespace sateen::kernels {

/// best_two for the magnitudes of four 16-bit values, which order as integers do.
template <Type kType>
SATEEN_INLINE u32 best_two_packed(u32 first_pair, u32 second_pair) {
  constexpr u32 kInfinities = kType == Type::float16 ? 0x7c007c00 : 0x7f807f80;
  const u32 left = __vminu2(first_pair & 0x7fff7fff, kInfinities);
  const u32 right = __vminu2(second_pair & 0x7fff7fff, kInfinities);
  // The low bits break ties, and tell where the winners were.
  const u32 a = left << 16 | 3, b = left & 0xffff0000 | 2, c = right << 16 | 1,
            d = right & 0xffff0000;
  const u32 best = max(max(a, b), max(c, d));
  const u32 second = max(min(max(a, b), max(c, d)), max(min(a, b), min(c, d)));
  return min(~best % 4, ~second % 4) + 4 * max(~best % 4, ~second % 4);
}

/// `row` is the matrix's row for the block's first, and `row_stride` the step to the next.
/// Groups are chosen among the rounded values, so the result is what pruning them would give.
template <Type kType>
SATEEN_INLINE void store_sparse_block(char* data, i64 width, i64 row, i64 row_stride, u64 column,
                                      int rows, int columns, Block& values) {
  constexpr int kSize = size_of(kType);
  const SparseLayout layout{kSize, i64(u64(width + 63) / 64)};
  if (columns < 16) {
    // Zeros past the edge lose every tie, as they come last.
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (lane_index() % 4 * 2 + i / 4 * 8 + i % 2 >= columns) values[i] = 0.0f;
    }
  }
  // A group is spread over two lanes. The even one takes the left group of each row, the odd one
  // the right: a warp's store is then one whole 8x8 matrix.
  const bool odd = lane_index() % 2;
  const int group = 2 * odd + lane_index() / 2 % 2;
  const auto swap = [odd](u32& left, u32& right) {
    const u32 theirs = __shfl_xor_sync(~0u, odd ? left : right, 1);
    left = odd ? theirs : left;
    right = odd ? right : theirs;
  };
  // Column 0's place in a row, plus this, is the block's.
  const i64 across = layout.cell(0, column / 64);
  const int matrix = column % 64 / 16;

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float* v = values + 2 * half;
    const int down = 8 * half + lane_index() / 4;
    const i64 at = row + down * row_stride;
    __builtin_assume(at >= 0);
    char* const to = data + layout.values(at, 0) + across + (64 * matrix + 2 * group) * kSize;
    u32 positions;
    if constexpr (kSize == 2) {
      u32 left = pack_pair<kType>(v[0], v[1]);
      u32 right = pack_pair<kType>(v[4], v[5]);
      swap(left, right);
      positions = best_two_packed<kType>(left, right);
      const u32 kept =
          __byte_perm(left, right, 0x1010 + positions % 4 * 0x22 + positions / 4 * 0x2200);
      if (down < rows) *reinterpret_cast<u32*>(to) = kept;
    } else {
      u32 bits[4] = {__float_as_uint(v[0]), __float_as_uint(v[1]), __float_as_uint(v[4]),
                     __float_as_uint(v[5])};
      swap(bits[0], bits[2]);
      swap(bits[1], bits[3]);
      const auto rank = [&bits](int i) { return rank_of(fabsf(__uint_as_float(bits[i]))); };
      positions = best_two({rank(0), rank(1), rank(2), rank(3)});
      if (down < rows) store_group<kType>(to, bits, positions);
    }
    positions <<= 4 * group;
    positions |= __shfl_xor_sync(~0u, positions, 1);
    positions |= __shfl_xor_sync(~0u, positions, 2);
    if (down < rows && group == 0) {
      *reinterpret_cast<u16*>(data + layout.positions(at, 0) + across + 4 * matrix) = positions;
    }
  }
}

}  // namespace sateen::kernels
