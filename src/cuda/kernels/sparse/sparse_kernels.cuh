// Conversions between dense and sparse matrices.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/sparse/sparse_element.cuh"
#include "cuda/kernels/sparse/sparse_job.h"

namespace sateen::kernels {

/// A block takes V rows of one step: it sums each column's scores, keeps four columns of each M,
/// then two of those in each row.
template <Type kType, Type kScore>
SATEEN_INLINE void prune(const SparseJob& job) {
  constexpr int kGroups = SparseLayout::kStepGroups;
  const SparseLayout& layout = job.layout;
  const int v = layout.block_rows;
  const int m = layout.block_columns;
  const char** const values = reinterpret_cast<const char**>(shared_memory());
  const char** const scores = values + 256;
  u32* const kept = reinterpret_cast<u32*>(scores + 256);
  float* const sums = reinterpret_cast<float*>(kept + kGroups);
  const Rows& ranked = job.scores.data != nullptr ? job.scores : job.dense;
  const float kLowest = __uint_as_float(0xff800000);
  wait_for_predecessor();

  const i64 units = (job.padded_rows - job.first_row + v - 1) / v * layout.steps;
  for (i64 unit = blockIdx.x; unit < units; unit += gridDim.x) {
    const i64 top = job.first_row + unit / layout.steps * v;
    const i64 first_group = unit % layout.steps * kGroups;
    const int rows = max(min(job.rows - top, i64{v}), i64{0});
    const auto rank = [&](int row, i64 column) {
      if (row >= rows || column >= job.columns) return kLowest;
      const float score =
          to_float<kScore>(load_bits<kScore>(scores[row] + column * ranked.column_stride));
      return rank_of(job.scores.data != nullptr ? score : fabsf(score));
    };
    __syncthreads();
    if (threadIdx.x < rows) {
      values[threadIdx.x] = job.dense.row(top + threadIdx.x);
      scores[threadIdx.x] = ranked.row(top + threadIdx.x);
    }
    if (threadIdx.x < kGroups) kept[threadIdx.x] = 0x03020100;
    __syncthreads();

    if (m > 4) {
      for (int column = threadIdx.x; column < kGroups * m; column += SparseJob::kThreads) {
        float sum = 0.0f;
#pragma unroll 8
        for (int row = 0; row < rows; ++row) sum += rank(row, first_group * m + column);
        sums[column] = rank_of(sum);
      }
      __syncthreads();
      if (threadIdx.x < kGroups) {
        const float* block = sums + threadIdx.x * m;
        // Each round finds the best column that comes after the last one in order of rank.
        int chosen[4];
#pragma unroll
        for (int round = 0, last = -1; round < 4; last = chosen[round++]) {
          int best = -1;
          for (int c = 0; c < m; ++c) {
            const bool later =
                last < 0 || block[c] < block[last] || (block[c] == block[last] && c > last);
            if (later && (best < 0 || block[c] > block[best])) best = c;
          }
          chosen[round] = best;
        }
        u32 word = 0;
        for (const int c : chosen) {
          word |= c << 8 * ((chosen[0] < c) + (chosen[1] < c) + (chosen[2] < c) + (chosen[3] < c));
        }
        kept[threadIdx.x] = word;
        *reinterpret_cast<u32*>(job.sparse + layout.columns(top / v, first_group + threadIdx.x)) =
            word;
      }
      __syncthreads();
    }

    const int group = threadIdx.x % kGroups;
    const int written = min(job.padded_rows - top, i64{v});
    for (int row = threadIdx.x / kGroups; row < written; row += SparseJob::kThreads / kGroups) {
      float ranks[4];
      u32 bits[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const i64 column = (first_group + group) * m + (kept[group] >> 8 * i & 255);
        ranks[i] = rank(row, column);
        const bool inside = row < rows && column < job.columns;
        bits[i] = inside ? load_bits<kType>(values[row] + column * job.dense.column_stride) : 0;
      }
      const u32 positions = best_two(ranks);
      store_group<kType>(job.sparse + layout.values(top + row, first_group + group), bits,
                         positions);
      u32 four = positions << group % 4 * 4;
      four |= __shfl_xor_sync(~0u, four, 1);
      four |= __shfl_xor_sync(~0u, four, 2);
      if (group % 4 == 0) {
        *reinterpret_cast<u16*>(job.sparse + layout.positions(top + row, first_group + group)) =
            four;
      }
    }
  }
}

/// Writes the dense matrix, or the mask if kOut is boolean.
template <Type kType, Type kOut>
SATEEN_INLINE void expand(const SparseJob& job) {
  const i64 m = job.layout.block_columns;
  wait_for_predecessor();
  for (i64 row = blockIdx.x; row < job.rows; row += gridDim.x) {
    char* const start = job.dense.row(row);
    for (i64 column = threadIdx.x; column < job.columns; column += SparseJob::kThreads) {
      const auto element =
          sparse_element<kType>(job.sparse, job.layout, row, column / m, column % m);
      char* const to = start + column * job.dense.column_stride;
      if constexpr (kOut == Type::boolean) *to = element.kept;
      if constexpr (size_of(kOut) == 2) *reinterpret_cast<u16*>(to) = element.bits;
      if constexpr (size_of(kOut) == 4) *reinterpret_cast<u32*>(to) = element.bits;
    }
  }
}

}  // namespace sateen::kernels
