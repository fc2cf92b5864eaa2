// The warpgroup matrix instructions, dense and sparse, for every N that is a multiple of 16.
#pragma once

#include "cuda/kernels/common/base.cuh"

namespace sateen::kernels {

SATEEN_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
SATEEN_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
SATEEN_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of the accumulators across a wait.
template <int kCount>
SATEEN_INLINE void pin(float (&accumulators)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(accumulators[i])::"memory");
}
template <int kCount>
SATEEN_INLINE void pin(u32 (&operand)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(operand[i])::"memory");
}

/// For accumulators that their first wgmma overwrites. NVRTC 12 serialises every wgmma of a kernel
/// unless they have a value.
template <int kCount>
SATEEN_INLINE void declare(float (&accumulators)[kCount]) {
#if __CUDACC_VER_MAJOR__ < 13
#pragma unroll
  for (float& sum : accumulators) sum = 0;
  pin(accumulators);
#endif
}

/// Describes a tile of swizzled rows of 128 or 64 bytes. In a transposed tile, such a row's worth
/// of elements is kRunBytes from the next. Add bytes / 16 to move within it.
template <int kRowBytes = 128, int kRunBytes = 8192>
SATEEN_INLINE u64 matrix_descriptor(u32 address) {
  return u64{128 / kRowBytes} << 62 | u64{8 * kRowBytes >> 4} << 32 | u64{kRunBytes >> 4} << 16 |
         (address & 0x3ffff) >> 4;
}

/// The assembler would reuse a sparse instruction's positions as soon as it is issued. A store that
/// never happens, but that it cannot rule out, keeps them until this point.
SATEEN_INLINE void keep_until_here(u32 positions, int never_negative) {
  asm volatile("{.reg .pred p; setp.lt.s32 p, %0, 0; @p st.volatile.shared.b32 [%0], %1;}" ::"r"(
                   never_negative),
               "r"(positions)
               : "memory");
}

/// Describes the values of a cell: matrices of 8 rows by 16 bytes, first along k and then down.
template <int kRowBytes = 64>
SATEEN_INLINE u64 cell_descriptor(u32 address) {
  return u64{8 * kRowBytes >> 4} << 32 | u64{128 >> 4} << 16 | (address & 0x3ffff) >> 4;
}

// Inline PTX cannot loop over registers, so these list them, eight for each 16 columns. The
// descriptors and the flag are declared as outputs, so that they are always %0, %1 and %2.
// clang-format off
#define SATEEN_N16(FIRST, NEXT) FIRST(3, 4, 5, 6, 7, 8, 9, 10)
#define SATEEN_N32(FIRST, NEXT) SATEEN_N16(FIRST, NEXT) NEXT(11, 12, 13, 14, 15, 16, 17, 18)
#define SATEEN_N48(FIRST, NEXT) SATEEN_N32(FIRST, NEXT) NEXT(19, 20, 21, 22, 23, 24, 25, 26)
#define SATEEN_N64(FIRST, NEXT) SATEEN_N48(FIRST, NEXT) NEXT(27, 28, 29, 30, 31, 32, 33, 34)
#define SATEEN_N80(FIRST, NEXT) SATEEN_N64(FIRST, NEXT) NEXT(35, 36, 37, 38, 39, 40, 41, 42)
#define SATEEN_N96(FIRST, NEXT) SATEEN_N80(FIRST, NEXT) NEXT(43, 44, 45, 46, 47, 48, 49, 50)
#define SATEEN_N112(FIRST, NEXT) SATEEN_N96(FIRST, NEXT) NEXT(51, 52, 53, 54, 55, 56, 57, 58)
#define SATEEN_N128(FIRST, NEXT) SATEEN_N112(FIRST, NEXT) NEXT(59, 60, 61, 62, 63, 64, 65, 66)
#define SATEEN_N144(FIRST, NEXT) SATEEN_N128(FIRST, NEXT) NEXT(67, 68, 69, 70, 71, 72, 73, 74)
#define SATEEN_N160(FIRST, NEXT) SATEEN_N144(FIRST, NEXT) NEXT(75, 76, 77, 78, 79, 80, 81, 82)
#define SATEEN_N176(FIRST, NEXT) SATEEN_N160(FIRST, NEXT) NEXT(83, 84, 85, 86, 87, 88, 89, 90)
#define SATEEN_N192(FIRST, NEXT) SATEEN_N176(FIRST, NEXT) NEXT(91, 92, 93, 94, 95, 96, 97, 98)
#define SATEEN_N208(FIRST, NEXT) SATEEN_N192(FIRST, NEXT) NEXT(99, 100, 101, 102, 103, 104, 105, 106)
#define SATEEN_N224(FIRST, NEXT) SATEEN_N208(FIRST, NEXT) NEXT(107, 108, 109, 110, 111, 112, 113, 114)
#define SATEEN_N240(FIRST, NEXT) SATEEN_N224(FIRST, NEXT) NEXT(115, 116, 117, 118, 119, 120, 121, 122)
#define SATEEN_N256(FIRST, NEXT) SATEEN_N240(FIRST, NEXT) NEXT(123, 124, 125, 126, 127, 128, 129, 130)
#define SATEEN_NAMES(a, b, c, d, e, f, g, h) "%" #a ",%" #b ",%" #c ",%" #d ",%" #e ",%" #f ",%" #g ",%" #h
#define SATEEN_MORE_NAMES(...) "," SATEEN_NAMES(__VA_ARGS__)
#define SATEEN_VALUES(a, b, c, d, e, f, g, h) \
  , "+f"(sums[a - 3]), "+f"(sums[b - 3]), "+f"(sums[c - 3]), "+f"(sums[d - 3]) \
  , "+f"(sums[e - 3]), "+f"(sums[f - 3]), "+f"(sums[g - 3]), "+f"(sums[h - 3])
#define SATEEN_ISSUE(n, VALUES, instruction, operands, ...) \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0;\n" instruction \
               " {" SATEEN_N##n(SATEEN_NAMES, SATEEN_MORE_NAMES) "}, " operands ";}" \
               : "+l"(a), "+l"(b), "+r"(accumulate) SATEEN_N##n(VALUES, VALUES) \
               : __VA_ARGS__)
#define SATEEN_TYPES(n, instruction, ...) \
  if constexpr (kType == Type::bfloat16) SATEEN_ISSUE(n, SATEEN_VALUES, instruction ".f32.bf16.bf16", __VA_ARGS__); \
  else SATEEN_ISSUE(n, SATEEN_VALUES, instruction ".f32.f16.f16", __VA_ARGS__);
// x, y, z, w, v, u and t are the numbers of the operands that follow the accumulators.
#define SATEEN_WGMMA(n, x, y, z, w, v, u, t) \
  template <Type kType, bool kTransposeA, bool kTransposeB> \
  SATEEN_INLINE void wgmma(float (&sums)[n / 2], u64 a, u64 b, int accumulate) { \
    SATEEN_TYPES(n, "wgmma.mma_async.sync.aligned.m64n" #n "k16", "%0, %1, p, 1, 1, %" #x ", %" #y, \
                 "n"(int{kTransposeA}), "n"(int{kTransposeB})) \
  } \
  template <Type kType, int kHalf, bool kTransposeB> \
  SATEEN_INLINE void wgmma_sparse(float (&sums)[n / 2], u64 a, u64 b, int accumulate, u32 positions) { \
    SATEEN_TYPES(n, "wgmma.mma_async.sp.sync.aligned.m64n" #n "k32", \
                 "%0, %1, %" #x ", %" #y ", p, 1, 1, 0, %" #z, "r"(positions), "n"(kHalf), "n"(int{kTransposeB})) \
  } \
  template <Type kType, bool kTransposeB = true> \
  SATEEN_INLINE void wgmma_registers(float (&sums)[n / 2], const u32 (&held)[4], u64 b, int accumulate) { \
    u64 a = 0; \
    SATEEN_TYPES(n, "wgmma.mma_async.sync.aligned.m64n" #n "k16", \
                 "{%" #x ", %" #y ", %" #z ", %" #w "}, %1, p, 1, 1, %" #v, \
                 "r"(held[0]), "r"(held[1]), "r"(held[2]), "r"(held[3]), "n"(int{kTransposeB})) \
  } \
  template <Type kType, int kHalf, bool kTransposeB> \
  SATEEN_INLINE void wgmma_sparse_registers(float (&sums)[n / 2], const u32 (&held)[4], u64 b, int accumulate, u32 positions) { \
    u64 a = 0; \
    SATEEN_TYPES(n, "wgmma.mma_async.sp.sync.aligned.m64n" #n "k32", \
                 "{%" #x ", %" #y ", %" #z ", %" #w "}, %1, %" #v ", %" #u ", p, 1, 1, %" #t, \
                 "r"(held[0]), "r"(held[1]), "r"(held[2]), "r"(held[3]), "r"(positions), "n"(kHalf), "n"(int{kTransposeB})) \
  }

// wgmma(sums, a, b, accumulate): sums = a @ b.T, plus sums if `accumulate`. In wgmma_sparse, a is
// one half of a cell, and `positions` serves both halves. In the two that end in _registers, a is
// held as for mma.sync.
SATEEN_WGMMA(16, 11, 12, 13, 14, 15, 16, 17) SATEEN_WGMMA(32, 19, 20, 21, 22, 23, 24, 25)
SATEEN_WGMMA(48, 27, 28, 29, 30, 31, 32, 33) SATEEN_WGMMA(64, 35, 36, 37, 38, 39, 40, 41)
SATEEN_WGMMA(80, 43, 44, 45, 46, 47, 48, 49) SATEEN_WGMMA(96, 51, 52, 53, 54, 55, 56, 57)
SATEEN_WGMMA(112, 59, 60, 61, 62, 63, 64, 65) SATEEN_WGMMA(128, 67, 68, 69, 70, 71, 72, 73)
SATEEN_WGMMA(144, 75, 76, 77, 78, 79, 80, 81) SATEEN_WGMMA(160, 83, 84, 85, 86, 87, 88, 89)
SATEEN_WGMMA(176, 91, 92, 93, 94, 95, 96, 97) SATEEN_WGMMA(192, 99, 100, 101, 102, 103, 104, 105)
SATEEN_WGMMA(208, 107, 108, 109, 110, 111, 112, 113) SATEEN_WGMMA(224, 115, 116, 117, 118, 119, 120, 121)
SATEEN_WGMMA(240, 123, 124, 125, 126, 127, 128, 129) SATEEN_WGMMA(256, 131, 132, 133, 134, 135, 136, 137)
// clang-format on

}  // namespace sateen::kernels
