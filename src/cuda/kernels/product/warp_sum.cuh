// Adds up the partial sums of warps that have divided one tile's k.
#pragma once

#include "cuda/kernels/common/base.cuh"

namespace sateen::kernels {

/// For the whole block. Leaves the totals, added in a fixed order, in the warp whose `split` is 0.
/// `shared` has room for the sums of that warp's `splits` - 1 partners.
template <int kFragments, int kPerFragment>
SATEEN_INLINE void add_warps(float (&sums)[kFragments][kPerFragment], float4* shared, int split,
                             int splits) {
  constexpr int kFours = kFragments * kPerFragment / 4;
  const auto four = [&sums](int i) { return sums[4 * i / kPerFragment] + 4 * i % kPerFragment; };
  shared += lane_index();
  if (split > 0) {
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      shared[((split - 1) * kFours + i) * 32] = {four(i)[0], four(i)[1], four(i)[2], four(i)[3]};
    }
  }
  __syncthreads();
  for (int other = 0; split == 0 && other < splits - 1; ++other) {
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      const float4 part = shared[(other * kFours + i) * 32];
      four(i)[0] += part.x;
      four(i)[1] += part.y;
      four(i)[2] += part.z;
      four(i)[3] += part.w;
    }
  }
  __syncwarp();
}

}  // namespace sateen::kernels
