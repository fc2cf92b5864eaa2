// Thin wrappers over the PTX that every kernel family uses. Shared memory is addressed by u32.
#pragma once

#include "cuda/kernels/common/base.cuh"

namespace sateen::kernels {

SATEEN_INLINE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

/// The block's dynamic shared memory, aligned as the 128-byte swizzle needs.
SATEEN_INLINE char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}

/// A kernel may start while its predecessor in the stream still runs. It must call this before it
/// touches global memory; its own successor may then start too.
SATEEN_INLINE void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

SATEEN_INLINE void prefetch_line(const char* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

SATEEN_INLINE void prefetch_to_l1(const char* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

#if __CUDA_ARCH__ >= 800
#define SATEEN_WIDE_FETCH ".L2::256B"
#else
#define SATEEN_WIDE_FETCH ""
#endif

/// 16 bytes, of which L2 fetches the neighbours too.
SATEEN_INLINE void load_streaming(u32 (&words)[4], const char* address) {
  asm volatile("ld.global" SATEEN_WIDE_FETCH ".v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(address)
               : "memory");
}

/// Zero unless `inside`. Written as a branch, the compiler would wait for each load in turn.
template <int kBytes>
SATEEN_INLINE u32 load_bits_if(bool inside, const char* address) {
  u32 bits = 0;
#define SATEEN_LOAD(type)                                                              \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global." type " %0, [%1];}" \
               : "+r"(bits)                                                            \
               : "l"(address), "r"(int{inside}))
  if constexpr (kBytes == 4) SATEEN_LOAD("b32");
  if constexpr (kBytes == 2) SATEEN_LOAD("u16");
  if constexpr (kBytes == 1) SATEEN_LOAD("u8");
#undef SATEEN_LOAD
  return bits;
}

/// Copies `bytes` (0 to 16) and fills the rest of 16 with zeros.
SATEEN_INLINE void copy_async(u32 to, const char* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(bytes)
               : "memory");
}
/// The same through L1, for cache lines that the next step needs again.
SATEEN_INLINE void copy_async_cached(u32 to, const char* from, int bytes) {
  asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(bytes)
               : "memory");
}
SATEEN_INLINE void copy_eight_async(u32 to, const char* from, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
}
SATEEN_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
SATEEN_INLINE void wait_for_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
template <int kPending>
SATEEN_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

SATEEN_INLINE uint4 load_shared_vector(u32 address) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(address)
               : "memory");
  return v;
}
SATEEN_INLINE void load_shared_pair(u32 (&words)[2], u32 address) {
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
               : "=r"(words[0]), "=r"(words[1])
               : "r"(address)
               : "memory");
}
SATEEN_INLINE u32 load_shared_word(u32 address) {
  u32 value;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  return value;
}
SATEEN_INLINE u16 load_shared_half(u32 address) {
  u16 value;
  asm volatile("ld.shared.b16 %0, [%1];" : "=h"(value) : "r"(address) : "memory");
  return value;
}
SATEEN_INLINE void store_shared_vector(u32 address, const u32 (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}
SATEEN_INLINE void store_shared_word(u32 address, u32 value) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(value) : "memory");
}

/// Four 8x8 matrices of 16-bit elements; lane i gives the address of row i % 8 of matrix i / 8.
SATEEN_INLINE void load_matrices(u32 (&m)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(address)
               : "memory");
}
SATEEN_INLINE void load_matrices_transposed(u32 (&m)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(address)
               : "memory");
}
SATEEN_INLINE void store_matrices(u32 address, const u32 (&m)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
               : "memory");
}

SATEEN_INLINE void store_matrices_transposed(u32 address, const u32 (&m)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
      : "memory");
}

/// As __byte_perm, but a nibble with its top bit set gives the byte's top bit, eight times.
SATEEN_INLINE u32 permute_bytes(u32 low, u32 high, u32 nibbles) {
  u32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(nibbles));
  return bytes;
}

/// TMA's swizzle for rows of 32, 64 or 128 bytes: eight rows' 16-byte pieces fall in distinct
/// banks.
template <int kRowBytes>
SATEEN_INLINE u32 swizzle(u32 offset) {
  return offset ^ (offset >> 3 & (kRowBytes - 16));
}

}  // namespace sateen::kernels
