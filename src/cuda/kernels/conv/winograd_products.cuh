// The sixteen products of Winograd's F(2,3), two for each of a block's eight warps. Their operands
// are in shared memory as [position][tile or filter][a swizzled line of channels].
#pragma once

#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/conv/filter_job.h"

namespace sateen::kernels {

SATEEN_INLINE u32 winograd_line(int row, int byte) {
  return swizzle<kWinogradLine>(row * kWinogradLine + byte);
}

/// IEEE float32. Half a warp takes a position; each of its 4x4 lanes takes every fourth tile and
/// filter.
template <int kTiles, int kFilters>
class FmaProducts {
 public:
  SATEEN_INLINE void multiply(u32 tiles, u32 filters) {
    tiles += position() * kTiles * kWinogradLine;
    filters += position() * kFilters * kWinogradLine;
#pragma unroll 1
    for (int byte = 0; byte < kWinogradLine; byte += 16) {
      float4 a[kTiles / 4];
#pragma unroll
      for (int i = 0; i < kTiles / 4; ++i) a[i] = read(tiles, tile(), i, byte);
#pragma unroll
      for (int j = 0; j < kFilters / 4; ++j) {
        const float4 b = read(filters, filter(), j, byte);
#pragma unroll
        for (int i = 0; i < kTiles / 4; ++i) {
          float& sum = sums_[i][j];
          sum = fmaf(a[i].w, b.w, fmaf(a[i].z, b.z, fmaf(a[i].y, b.y, fmaf(a[i].x, b.x, sum))));
        }
      }
    }
  }

  /// Calls visit(position, tile, filter, sum).
  SATEEN_INLINE void for_each(auto visit) const {
#pragma unroll
    for (int e = 0; e < kTiles * kFilters / 16; ++e) {
      const int i = e / (kFilters / 4), j = e % (kFilters / 4);
      visit(position(), tile() + 4 * i, filter() + 4 * j, sums_[i][j]);
    }
  }

 private:
  // Shared memory serves a 16-byte load in half the time if lanes 1 or 2 apart read one address.
  static SATEEN_INLINE int position() { return threadIdx.x / 16; }
  static SATEEN_INLINE int tile() { return (threadIdx.x >> 1 & 1) | (threadIdx.x >> 2 & 2); }
  static SATEEN_INLINE int filter() { return (threadIdx.x & 1) | (threadIdx.x >> 1 & 2); }

  /// The swizzle repeats after eight lines.
  static SATEEN_INLINE float4 read(u32 first, int lane, int index, int byte) {
    const uint4 v = load_shared_vector(first + (winograd_line(lane + index % 2 * 4, 0) ^ byte) +
                                       index / 2 * 8 * kWinogradLine);
    return {__uint_as_float(v.x), __uint_as_float(v.y), __uint_as_float(v.z), __uint_as_float(v.w)};
  }

  float sums_[kTiles / 4][kFilters / 4] = {};
};

/// 16-bit operands on the tensor cores.
template <Type kType, int kTiles, int kFilters>
class MmaProducts {
 public:
  SATEEN_INLINE void multiply(u32 tiles, u32 filters) {
    const int lane = lane_index();
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      const int p = e / 2, byte = e % 2 * 32;
      u32 a[kTiles / 16][4];
#pragma unroll
      for (int f = 0; f < kTiles / 16; ++f) {
        load_matrices(a[f], tiles + (position(p) * kTiles + 16 * f) * kWinogradLine +
                                winograd_line(lane % 16, byte + lane / 16 * 16));
      }
#pragma unroll
      for (int j = 0; j < kFilters; j += 16) {
        u32 b[4];
        load_matrices(b, filters + (position(p) * kFilters + j) * kWinogradLine +
                             winograd_line(lane / 16 * 8 + lane % 8, byte + lane / 8 % 2 * 16));
#pragma unroll
        for (int f = 0; f < kTiles / 16; ++f) {
          mma<kType>(sums_[p][f] + j / 2, a[f], b);
          mma<kType>(sums_[p][f] + j / 2 + 4, a[f], b + 2);
        }
      }
    }
  }

  SATEEN_INLINE void for_each(auto visit) const {
#pragma unroll
    for (int strip = 0; strip < kTiles / 8; ++strip) {
      const int p = strip % 2, f = strip / 2;
#pragma unroll
      for (int i = 0; i < kFilters / 2; ++i) {
        visit(position(p), 16 * f + i / 2 % 2 * 8 + lane_index() / 4,
              i / 4 * 8 + lane_index() % 4 * 2 + i % 2, sums_[p][f][i]);
      }
    }
  }

 private:
  static SATEEN_INLINE int position(int p) { return threadIdx.x / 32 * 2 + p; }

  float sums_[2][kTiles / 16][kFilters / 2] = {};
};

}  // namespace sateen::kernels
