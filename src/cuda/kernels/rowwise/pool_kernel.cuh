// Max pooling. A thread takes 16 bytes of one result's channels.
#pragma once

#include "cuda/kernels/common/operations.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/common/run.cuh"
#include "cuda/kernels/rowwise/pool_job.h"

namespace sateen::kernels {

template <Type kType, int kHeight, int kWidth>
SATEEN_INLINE void max_pool(const PoolJob& job) {
  constexpr int kChannels = 16 / size_of(kType);
  using Piece = Run<kType, kChannels, true>;
  const u32 piece = blockIdx.x * PoolJob::kThreads + threadIdx.x;
  const u32 pixel = piece / job.pieces_per_pixel;
  const u32 line = pixel / job.width.results;
  const u32 image = line / job.height.results;
  // A place in the padding repeats the nearest one in x, which the window has too.
  const auto place = [](const PoolAxis& axis, int result, int tap) {
    return min(max(result * axis.stride - axis.before + tap, 0), axis.input - 1);
  };
  wait_for_predecessor();
  if (piece >= job.pieces) return;

  float largest[kChannels];
#pragma unroll
  for (int tap = 0; tap < kHeight * kWidth; ++tap) {
    const u32 row =
        image * job.height.input + place(job.height, line % job.height.results, tap / kWidth);
    const u32 source =
        row * job.width.input + place(job.width, pixel % job.width.results, tap % kWidth);
    const Piece values = Piece::load(
        job.from + 16 * u64{source * job.pieces_per_pixel + piece % job.pieces_per_pixel}, 0);
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      largest[i] = tap == 0 ? values[i] : Operations<true>::maximum(largest[i], values[i]);
    }
  }
  Piece::store(job.to + 16 * u64{piece}, 0, largest);
}

}  // namespace sateen::kernels
