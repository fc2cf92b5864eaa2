// Copies operands that TMA cannot read into aligned, padded lines. One launch takes both operands.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/product/copy_job.h"

namespace sateen::kernels {

struct CopyJobs {
  CopyJob jobs[2];
};

/// The source of the first element of a line, counting from `first_axis`.
template <class Index>
SATEEN_INLINE const char* line_start(const CopyJob& job, int first_axis, Index line) {
  const char* from = job.from;
  int axis = first_axis;
  for (; axis + 1 < int(job.axes); ++axis) {
    from += i64(line % Index(job.sizes[axis])) * job.strides[axis];
    line /= Index(job.sizes[axis]);
  }
  return from + i64(line) * job.strides[axis];
}

/// Each thread turns 8x8 elements in its registers. A warp reads 128 bytes and writes 64 at a
/// stretch, so no shared memory is needed to keep both sides in whole sectors.
template <class Index>
SATEEN_INLINE void transpose(const CopyJob& job) {
  const Index eights = job.sizes[0] / 8;
  const Index runs = (job.pieces_per_line + 3) / 4;
  const Index count = Index(job.pieces) / Index(job.pieces_per_line) / 2 * runs;
  for (Index at = Index(blockIdx.x) * blockDim.x + threadIdx.x; at < count;
       at += Index(gridDim.x) * blockDim.x) {
    const Index eight = at / 4 % eights;
    const Index entry = at / 4 / eights / runs;
    const i64 piece = at / 4 / eights % runs * 4 + at % 4;
    const char* from = line_start(job, 1, entry) + 16 * i64(eight) + 8 * piece * job.element_stride;
    wait_for_predecessor();
    if (piece >= job.pieces_per_line) continue;
    u32 words[8][4] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (8 * piece + i < job.line_length) load_streaming(words[i], from + i * job.element_stride);
    }
    uint4* to = reinterpret_cast<uint4*>(job.to) +
                (i64(entry) * eights + eight) * 8 * job.pieces_per_line + piece;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const auto pair = [&](int i) {
        return __byte_perm(words[i][j / 2], words[i + 1][j / 2], j % 2 ? 0x7632 : 0x5410);
      };
      to[j * job.pieces_per_line] = {pair(0), pair(2), pair(4), pair(6)};
    }
  }
  wait_for_predecessor();
}

template <Type kType, class Index>
SATEEN_INLINE void relayout(const CopyJobs& jobs) {
  constexpr int kSize = size_of(kType);
  constexpr int kPerPiece = 16 / kSize;
  const CopyJob& job = jobs.jobs[blockIdx.y];
  if (kSize == 2 && job.transposes) return transpose<Index>(job);
  wait_for_predecessor();

  for (Index piece = Index(blockIdx.x) * blockDim.x + threadIdx.x; piece < Index(job.pieces);
       piece += Index(gridDim.x) * blockDim.x) {
    const Index line = piece / Index(job.pieces_per_line);
    const i64 first = i64(piece - line * Index(job.pieces_per_line)) * kPerPiece;
    const char* from = line_start(job, 0, line) + first * job.element_stride;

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
