// Writes a 16-bit V:2:M weight as a 2:4 or a dense one, for a product with many tokens.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/sparse/recode_job.h"

namespace sateen::kernels {

/// Four groups of two rows that are 8 apart: what one word of positions describes.
struct FourGroups {
  u32 values[2][4] = {};
  u32 kept[4] = {};
  u32 positions = 0;

  SATEEN_INLINE void load(const RecodeJob& job, u32 row, u32 group) {
    const SparseLayout layout{2, job.layout.steps, 0, 0, job.layout.cell_bytes_in_all};
    load_streaming(values[0], job.weight + layout.values(row, group));
    load_streaming(values[1], job.weight + layout.values(row + 8, group));
    load_streaming(kept, job.weight + layout.columns(row / u32(job.layout.block_rows), group));
    positions = load_bits<Type::float32>(job.weight + layout.positions(row, group));
  }

  /// Within its group, the column of the first or the second value.
  SATEEN_INLINE u32 column(int half, int group, int which) const {
    return __byte_perm(kept[group], 0,
                       0x4440 + (positions >> 16 * half + 4 * group + 2 * which & 3));
  }
};

/// The upper row of the 32 pairs in a cell.
SATEEN_INLINE u32 row_of_pair(u32 pair) { return pair / 8 * 16 + pair % 8; }

/// A block takes one cell. It scatters the values among zeros, and writes whole lines.
template <int kM>
SATEEN_INLINE void recode_as_dense(const RecodeJob& job) {
  constexpr int kPitch = RecodeJob::dense_pitch(kM);
  constexpr int kPieces = kPitch / 16 - 1;
  constexpr int kRows = SparseLayout::kCellRows;
  const u32 top = blockIdx.x / u32(job.layout.steps) * kRows;
  const u32 step = blockIdx.x % u32(job.layout.steps);
  const u32 row = row_of_pair(lane_index());
  const u32 first = warp_index() * 4;
  const bool scatters = first < SparseLayout::kStepGroups;

  FourGroups four;
  if (scatters) four.load(job, top + row, step * SparseLayout::kStepGroups + first);
  for (u32 at = 16 * threadIdx.x; at < kRows * kPitch; at += 16 * RecodeJob::kThreads) {
    *reinterpret_cast<uint4*>(shared_memory() + at) = {};
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; scatters && i < 16; ++i) {
    const int half = i / 8, group = i / 2 % 4, which = i % 2;
    u16* const line = reinterpret_cast<u16*>(shared_memory() + (row + 8 * half) * kPitch);
    line[(first + group) * kM + four.column(half, group, which)] =
        four.values[half][group] >> 16 * which;
  }
  __syncthreads();
  wait_for_predecessor();
  char* const corner = job.recoded + top * job.width + step * (16 * kPieces);
  for (u32 piece = threadIdx.x; piece < kRows * kPieces; piece += RecodeJob::kThreads) {
    const u32 down = piece / kPieces, across = piece % kPieces * 16;
    *reinterpret_cast<uint4*>(corner + down * job.width + across) =
        *reinterpret_cast<const uint4*>(shared_memory() + down * kPitch + across);
  }
}

/// A run's two values, and in `places` their positions. wgmma takes those in either order, but not
/// the same one twice, so then that of a zero moves aside.
template <int kM>
SATEEN_INLINE u32 values_of_run(const FourGroups* groups, int half, int run, u32& places) {
  const int start = Runs{kM}.start(run), end = Runs{kM}.start(run + 1);
  // A run across two groups can only have the second value of one and the first of the next.
  const int owners[] = {start / kM, (end - 1) / kM};
  const bool across = owners[0] != owners[1];
  u32 values = 0, at[2];
  bool inside[2];
#pragma unroll
  for (int slot = 0; slot < 2; ++slot) {
    const FourGroups& four = groups[owners[slot] / 4];
    const u32 pair = four.values[half][owners[slot] % 4];
    at[slot] = owners[slot] * kM + four.column(half, owners[slot] % 4, slot ^ across) - start;
    inside[slot] = at[slot] < u32(end - start);
    if (inside[slot])
      values |= (across ? __byte_perm(pair, 0, 0x1032) : pair) & 0xffffu << 16 * slot;
  }
  places = at[0] % 4 + at[1] % 4 * 4;
  if ((at[0] - at[1]) % 4 == 0) places ^= inside[0] ? 4 : 1;
  return values;
}

/// A warp takes a few groups of a cell's 64 rows.
template <int kM>
SATEEN_INLINE void recode_as_two_of_four(const RecodeJob& job) {
  constexpr Runs kRuns{kM};
  constexpr int kGroups = RecodeJob::groups_per_thread(kM);
  const SparseLayout to{2, job.width};
  const u32 matrices = 4 * u32(job.width);
  const u32 shares = (matrices + kRuns.period() - 1) / kRuns.period();
  const u32 warp = blockIdx.x * (RecodeJob::kThreads / 32) + warp_index();
  const u32 share = warp % shares;
  const u32 row = warp / shares * SparseLayout::kCellRows + row_of_pair(lane_index());
  const bool exists = warp / shares < u32(job.bands);

  FourGroups groups[kGroups / 4];
  if (exists && share * kGroups < u32(job.layout.steps) * SparseLayout::kStepGroups) {
#pragma unroll
    for (int i = 0; i < kGroups / 4; ++i) groups[i].load(job, row, share * kGroups + 4 * i);
  }
  wait_for_predecessor();
#pragma unroll
  for (int i = 0; i < kRuns.period(); ++i) {
    const u32 matrix = share * kRuns.period() + i;
    if (!exists || matrix >= matrices) break;
    u32 positions = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      u32 values[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        u32 places;
        values[j] = values_of_run<kM>(groups, half, 4 * i + j, places);
        positions |= places << 16 * half + 4 * j;
      }
      *reinterpret_cast<uint4*>(job.recoded + to.values(row + 8 * half, 4 * matrix)) = {
          values[0], values[1], values[2], values[3]};
    }
    *reinterpret_cast<u32*>(job.recoded + to.positions(row, 4 * matrix)) = positions;
  }
}

/// A thread writes two padded runs of each of a few tokens, from the aligned words around them.
template <int kM>
SATEEN_INLINE void pad_runs(const RecodeJob& job) {
  constexpr int kTokens = RecodeJob::kTokensPerThread;
  const u32 pieces = 8 * u32(job.width);
  const u32 thread = (blockIdx.x - u32(job.weight_blocks)) * RecodeJob::kThreads + threadIdx.x;
  const u32 piece = thread % pieces;
  const i64 first = thread / pieces * i64{kTokens};
  wait_for_predecessor();

  u64 runs[kTokens][2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int start = Runs{kM}.start(2 * piece + i);
    const int count = min(Runs{kM}.start(2 * piece + i + 1), int(job.k)) - start;
    const int skipped = 16 * (start % 4);
    const u64 mask = count > 0 ? ~u64{0} >> 16 * (4 - count) : 0;
    // Every load is made, so that all are in flight together. Those that are not needed repeat one.
    const int low = count > 0 ? start / 4 : 0, high = count > 0 ? (start + count - 1) / 4 : 0;
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      const u64* const words =
          reinterpret_cast<const u64*>(job.x + min(first + token, job.tokens - 1) * job.x_pitch);
      runs[token][i] = (words[low] >> skipped | words[high] << 1 << 63 - skipped) & mask;
    }
  }
#pragma unroll
  for (int token = 0; token < kTokens && first + token < job.tokens; ++token) {
    reinterpret_cast<ulonglong2*>(job.padded_x)[(first + token) * pieces + piece] = {
        runs[token][0], runs[token][1]};
  }
}

template <int kM, bool kDense>
SATEEN_INLINE void recode(const RecodeJob& job) {
  if (!job.constant) wait_for_predecessor();
  if constexpr (kDense) {
    recode_as_dense<kM>(job);
  } else if (Runs{kM}.pads() && blockIdx.x >= job.weight_blocks) {
    pad_runs<kM>(job);
  } else {
    recode_as_two_of_four<kM>(job);
  }
}

}  // namespace sateen::kernels
