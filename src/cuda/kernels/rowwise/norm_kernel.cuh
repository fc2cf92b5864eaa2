// LayerNorm and RMSNorm. kLanes neighbouring lanes hold a row in registers, so it is read once and
// its variance is taken about its true mean.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/common/run.cuh"
#include "cuda/kernels/rowwise/norm_job.h"

namespace sateen::kernels {

template <int kLanes>
SATEEN_INLINE float sum_over_lanes(float value) {
#pragma unroll
  for (int bit = 1; bit < kLanes; bit *= 2) value += __shfl_xor_sync(~0u, value, bit);
  return value;
}

/// Writes a block's rows feature-major. In shared memory, row 8q + 2i + j is line 8i + 2q + j: a
/// transposing load of four matrices then leaves lane 4g + q with rows 8q to 8q + 7 of feature g.
class TurnedRows {
 public:
  SATEEN_INLINE explicit TurnedRows(const NormJob& job)
      : job_(job), shared_(shared_address(shared_memory())), pitch_(16 * (job.pieces | 1)) {}

  SATEEN_INLINE char* line(u32 row) const {
    return shared_memory() + (row / 2 % 4 * 8 + row / 8 * 2 + row % 2) * pitch_;
  }

  SATEEN_INLINE void flush() const {
    __syncthreads();
    const int row = blockIdx.x * NormJob::kTurnedRows + lane_index() % 4 * 8;
    for (int piece = threadIdx.x / 32; piece < job_.pieces; piece += blockDim.x / 32) {
      u32 words[4];
      load_matrices_transposed(words, shared_ + lane_index() * pitch_ + 16 * piece);
      char* const to = job_.to + (8 * piece + lane_index() / 4) * job_.to_stride + 2 * i64{row};
      if (row < job_.rows) *reinterpret_cast<uint4*>(to) = {words[0], words[1], words[2], words[3]};
    }
  }

 private:
  const NormJob& job_;
  u32 shared_;
  /// An odd number of pieces, so that eight lines meet every bank.
  int pitch_;
};

template <Type kType, int kLanes, int kPieces, bool kCentred, bool kTurned>
SATEEN_INLINE void normalize(const NormJob& job) {
  constexpr int kWidth = 16 / size_of(kType);
  using Piece = Run<kType, kWidth, true>;
  const int lane = threadIdx.x % kLanes;
  const int row = blockIdx.x * (blockDim.x / kLanes) + threadIdx.x / kLanes;
  const auto exists = [&](int i) { return i + 1 < kPieces || lane + i * kLanes < job.pieces; };
  const auto at = [&](auto* first, int i) { return first + 16 * lane + 16 * kLanes * i; };
  const float share = 1.0f / float(job.pieces * kWidth);
  wait_for_predecessor();

  // Rows past the edge repeat the last one.
  const char* const from = job.from + min(row, job.rows - 1) * job.from_stride;
  Piece x[kPieces] = {};
#pragma unroll
  for (int i = 0; i < kPieces; ++i) {
    if (exists(i)) x[i] = Piece::load(at(from, i), 0);
  }
  // They are needed only once the sums are known, and would then arrive late.
  for (int line = 128 * threadIdx.x; line < 16 * job.pieces; line += 128 * blockDim.x) {
    if (job.weight != nullptr) prefetch_to_l1(job.weight + line);
    if (job.bias != nullptr) prefetch_to_l1(job.bias + line);
  }

  const auto mean_of = [&](auto term) {
    float sums[2] = {};
#pragma unroll
    for (int e = 0; e < kPieces * kWidth; ++e) {
      if (exists(e / kWidth)) sums[e % 2] += term(x[e / kWidth][e % kWidth]);
    }
    // Each pass unpacks the row again, which takes half the registers of keeping it as floats.
    // Adding a zero that the compiler cannot know is what makes it do so.
#pragma unroll
    for (int e = 0; kWidth > 4 && kPieces > 3 && e < 4 * kPieces; ++e)
      x[e / 4].words[e % 4] += job.rows >> 31;
    return sum_over_lanes<kLanes>(sums[0] + sums[1]) * share;
  };
  const float mean = kCentred ? mean_of([](float v) { return v; }) : 0.0f;
  const float scale =
      rsqrtf(mean_of([mean](float v) { return (v - mean) * (v - mean); }) + job.epsilon);

  const TurnedRows turned(job);
  char* const to = kTurned ? turned.line(threadIdx.x / kLanes) : job.to + row * job.to_stride;
#pragma unroll
  for (int i = 0; i < kPieces; ++i) {
    if (!exists(i) || (!kTurned && row >= job.rows)) break;
    float y[kWidth];
#pragma unroll
    for (int j = 0; j < kWidth; ++j) y[j] = (x[i][j] - mean) * scale;
    if (job.weight != nullptr) {
      const Piece weight = Piece::load(at(job.weight, i), 0);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) y[j] *= weight[j];
    }
    if (job.bias != nullptr) {
      const Piece bias = Piece::load(at(job.bias, i), 0);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) y[j] += bias[j];
    }
    Piece::store(at(to, i), 0, y);
  }
  if constexpr (kTurned) turned.flush();
}

}  // namespace sateen::kernels
