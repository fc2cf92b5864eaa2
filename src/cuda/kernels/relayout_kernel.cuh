// Copies operands that TMA cannot read into aligned, padded lines. One launch takes both operands.
#pragma once

#include "copy_job.h"
#include "ptx.cuh"

namespace sateen::kernels {

struct CopyJobs {
  CopyJob jobs[2];
};

template <Type kType, class Index>
SATEEN_INLINE void relayout(const CopyJobs& jobs) {
  constexpr int kSize = size_of(kType);
  constexpr int kPerPiece = 16 / kSize;
  const CopyJob& job = jobs.jobs[blockIdx.y];
  wait_for_predecessor();

  for (Index piece = Index(blockIdx.x) * blockDim.x + threadIdx.x; piece < Index(job.pieces);
       piece += Index(gridDim.x) * blockDim.x) {
    Index line = piece / Index(job.pieces_per_line);
    const i64 first = i64(piece - line * Index(job.pieces_per_line)) * kPerPiece;
    const char* from = job.from + first * job.element_stride;
    int axis = 0;
    for (; axis + 1 < int(job.axes); ++axis) {
      from += i64(line % Index(job.sizes[axis])) * job.strides[axis];
      line /= Index(job.sizes[axis]);
    }
    from += i64(line) * job.strides[axis];

    const int count = int(min(job.line_length - first, i64{kPerPiece}));
    u32 words[4] = {};
#pragma unroll
    for (int i = 0; i < kPerPiece; ++i) {
      const u32 bits = i < count ? load_bits<kType>(from + i * job.element_stride) : 0;
      words[i * kSize / 4] |= bits << i * kSize % 4 * 8;
    }
    reinterpret_cast<uint4*>(job.to)[piece] = {words[0], words[1], words[2], words[3]};
  }
}

}  // namespace sateen::kernels
