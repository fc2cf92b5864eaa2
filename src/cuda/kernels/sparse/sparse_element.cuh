// Single groups and elements of a sparse matrix.
#pragma once

#include "cuda/kernels/common/base.cuh"
#include "cuda/kernels/sparse/sparse_layout.h"

namespace sateen::kernels {

/// A score of NaN counts as the highest.
SATEEN_INLINE float rank_of(float score) {
  return score == score ? score : __uint_as_float(0x7f800000);
}

/// The positions of the two best of four ranks, ascending, in four bits. Of equals the first wins.
SATEEN_INLINE u32 best_two(const float (&ranks)[4]) {
  u32 kept = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    int ahead = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) ahead += j < i ? ranks[j] >= ranks[i] : ranks[j] > ranks[i];
    kept |= u32(ahead < 2) << i;
  }
  return (__ffs(kept) - 1) | (31 - __clz(kept)) << 2;
}

template <Type kType>
SATEEN_INLINE void store_group(char* to, const u32 (&bits)[4], u32 positions) {
  const u32 low = positions % 4 == 0 ? bits[0] : positions % 4 == 1 ? bits[1] : bits[2];
  const u32 high = positions / 4 == 3 ? bits[3] : positions / 4 == 2 ? bits[2] : bits[1];
  if constexpr (size_of(kType) == 4) {
    *reinterpret_cast<uint2*>(to) = {low, high};
  } else {
    *reinterpret_cast<u32*>(to) = low | high << 16;
  }
}

struct SparseElement {
  bool kept;
  u32 bits;
};

template <Type kType>
SATEEN_INLINE SparseElement sparse_element(const char* data, const SparseLayout& layout, u64 row,
                                           u64 group, u32 column_in_block) {
  __builtin_assume(i64(row) >= 0 && i64(group) >= 0);
  const u32 positions =
      load_bits<Type::float16>(data + layout.positions(row, group)) >> group % 4 * 4;
  u32 columns = 0x03020100;
  if (layout.block_columns > 4) {
    const u64 row_block = row >> (__ffs(layout.block_rows) - 1);
    columns = load_bits<Type::float32>(data + layout.columns(row_block, group));
  }
  const char* values = data + layout.values(row, group);
  const u32 first = load_bits<kType>(values);
  const u32 second = load_bits<kType>(values + size_of(kType));
  if ((columns >> positions % 4 * 8 & 255) == column_in_block) return {true, first};
  if ((columns >> positions / 4 % 4 * 8 & 255) == column_in_block) return {true, second};
  return {false, 0};
}

}  // namespace sateen::kernels
