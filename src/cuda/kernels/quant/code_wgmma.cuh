// The warpgroup matrix instructions that only quantised products use.
#pragma once

#include "cuda/kernels/common/wgmma.cuh"

namespace sateen::kernels {

template <int kCount>
SATEEN_INLINE void pin(int (&accumulators)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(accumulators[i])::"memory");
}

// clang-format off
#define SATEEN_INTEGERS(a, b, c, d, e, f, g, h) \
  , "+r"(sums[a - 3]), "+r"(sums[b - 3]), "+r"(sums[c - 3]), "+r"(sums[d - 3]) \
  , "+r"(sums[e - 3]), "+r"(sums[f - 3]), "+r"(sums[g - 3]), "+r"(sums[h - 3])
#define SATEEN_BYTES(n, x, Sum, VALUES, types, signs) \
  template <bool kSparse> \
  SATEEN_INLINE void wgmma_bytes(Sum (&sums)[n / 2], u64 a, u64 b, int accumulate, u32 positions) { \
    if constexpr (kSparse) { \
      SATEEN_ISSUE(n, VALUES, "wgmma.mma_async.sp.sync.aligned.m64n" #n "k64" types, \
                   "%0, %1, %" #x ", 0, p" signs, "r"(positions)); \
    } else { \
      SATEEN_ISSUE(n, VALUES, "wgmma.mma_async.sync.aligned.m64n" #n "k32" types, "%0, %1, p" signs); \
    } \
  }
#define SATEEN_CODE_WGMMA(n, x, y, z, w, v, u) \
  SATEEN_BYTES(n, x, float, SATEEN_VALUES, ".f32.e4m3.e4m3", ", 1, 1") \
  SATEEN_BYTES(n, x, int, SATEEN_INTEGERS, ".s32.s8.s8", "") \
  template <Type kType, int kHalf> \
  SATEEN_INLINE void wgmma_sparse_registers(float (&sums)[n / 2], const u32 (&held)[4], u64 b, int accumulate, u32 positions) { \
    u64 a = 0; \
    SATEEN_TYPES(n, "wgmma.mma_async.sp.sync.aligned.m64n" #n "k32", \
                 "{%" #x ", %" #y ", %" #z ", %" #w "}, %1, %" #v ", %" #u ", p, 1, 1, 0", \
                 "r"(held[0]), "r"(held[1]), "r"(held[2]), "r"(held[3]), "r"(positions), "n"(kHalf)) \
  }

// wgmma_bytes multiplies FP8 into floats and int8 into integers: 32 bytes of a's rows, and as many
// of b's, or twice as many if a is sparse.
SATEEN_CODE_WGMMA(16, 11, 12, 13, 14, 15, 16) SATEEN_CODE_WGMMA(32, 19, 20, 21, 22, 23, 24)
SATEEN_CODE_WGMMA(64, 35, 36, 37, 38, 39, 40) SATEEN_CODE_WGMMA(96, 51, 52, 53, 54, 55, 56)
SATEEN_CODE_WGMMA(128, 67, 68, 69, 70, 71, 72) SATEEN_CODE_WGMMA(192, 99, 100, 101, 102, 103, 104)
SATEEN_CODE_WGMMA(256, 131, 132, 133, 134, 135, 136)
// clang-format on

}  // namespace sateen::kernels
