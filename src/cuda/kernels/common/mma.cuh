// The warp-level matrix instructions. Each adds a 16x8 product to `sums`.
#pragma once

#include "cuda/kernels/common/base.cuh"

namespace sateen::kernels {

/// a is 16 rows by 32 bytes of k, b 8 rows.
template <Type kType>
SATEEN_INLINE void mma(float* sums, const u32* a, const u32* b) {
#define SATEEN_MMA(shape, types)                                             \
  asm("mma.sync.aligned." shape ".row.col.f32." types                        \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kType == Type::float32) SATEEN_MMA("m16n8k8", "tf32.tf32");
  if constexpr (kType == Type::float16) SATEEN_MMA("m16n8k16", "f16.f16");
  if constexpr (kType == Type::bfloat16) SATEEN_MMA("m16n8k16", "bf16.bf16");
#undef SATEEN_MMA
}

#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205
#define SATEEN_MMA_SP "mma.sp::ordered_metadata"
#else
#define SATEEN_MMA_SP "mma.sp"
#endif

/// a is the 16 kept values of 32 columns. `positions` serves a whole step, of which this is kHalf.
template <Type kType, int kHalf>
SATEEN_INLINE void mma_sparse(float* sums, const u32 (&a)[4], const u32 (&b)[4], u32 positions) {
#define SATEEN_MMA(types)                                                                        \
  asm(SATEEN_MMA_SP                                                                              \
      ".sync.aligned.m16n8k32.row.col.f32." types                                                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13;" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]),  \
        "r"(positions), "n"(kHalf))
  if constexpr (kType == Type::float16) SATEEN_MMA("f16.f16");
  if constexpr (kType == Type::bfloat16) SATEEN_MMA("bf16.bf16");
#undef SATEEN_MMA
}

}  // namespace sateen::kernels
