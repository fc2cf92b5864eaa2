// Types and compile-time helpers. NVRTC has no standard headers.
#pragma once

#include "cuda/kernels/common/ports.h"

namespace sateen::kernels {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define SATEEN_INLINE __device__ __forceinline__

template <int kValue>
struct Constant {
  static constexpr int value = kValue;
  constexpr operator int() const { return kValue; }
};

/// Calls body(Constant<0>{}), ..., for loops whose counter selects types or code.
template <int kCount, int kFirst = 0, class Body>
SATEEN_INLINE void static_for(Body&& body) {
  if constexpr (kFirst < kCount) {
    body(Constant<kFirst>{});
    static_for<kCount, kFirst + 1>(body);
  }
}

template <bool kFirst, class First, class Second>
struct Choose {
  using Result = First;
};
template <class First, class Second>
struct Choose<false, First, Second> {
  using Result = Second;
};

constexpr int at_least_one(int count) { return count > 0 ? count : 1; }

SATEEN_INLINE int lane_index() { return threadIdx.x % 32; }
/// The shuffle tells the compiler that the value is uniform across the warp.
SATEEN_INLINE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

/// Stops the compiler from taking an address apart and adding its terms again at every use.
SATEEN_INLINE const char* opaque(const char* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

/// An element's bits, zero-extended.
template <Type kType>
SATEEN_INLINE u32 load_bits(const char* address) {
  if constexpr (size_of(kType) == 4) return *reinterpret_cast<const u32*>(address);
  if constexpr (size_of(kType) == 2) return *reinterpret_cast<const u16*>(address);
  return *reinterpret_cast<const u8*>(address);
}

template <Type kType>
SATEEN_INLINE float to_float(u32 bits) {
  if constexpr (kType == Type::float32) return __uint_as_float(bits);
  if constexpr (kType == Type::bfloat16) return __uint_as_float(bits << 16);
  if constexpr (kType == Type::boolean) return bits != 0 ? 1.0f : 0.0f;
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<u16>(bits)));
  return value;
}

/// Two 16-bit neighbours in one word.
template <Type kType>
SATEEN_INLINE float2 unpack_pair(u32 bits) {
  if constexpr (kType == Type::bfloat16) {
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000u)};
  }
  return {to_float<kType>(bits), to_float<kType>(bits >> 16)};
}

/// Rounds to nearest even.
template <Type kType>
SATEEN_INLINE u32 pack_pair(float low, float high) {
  u32 bits;
#if __CUDA_ARCH__ >= 800
  if constexpr (kType == Type::bfloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
#else
  const auto round = [](float value) -> u32 {
    const u32 word = __float_as_uint(value);
    if constexpr (kType == Type::bfloat16) {
      return value != value ? 0x7fffu : (word + 0x7fffu + (word >> 16 & 1)) >> 16;
    }
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
  };
  bits = round(low) | round(high) << 16;
#endif
  return bits;
}

template <Type kType>
SATEEN_INLINE void store_element(char* address, float value) {
  if constexpr (kType == Type::float32) {
    *reinterpret_cast<float*>(address) = value;
  } else {
    *reinterpret_cast<u16*>(address) = static_cast<u16>(pack_pair<kType>(value, 0.0f));
  }
}

}  // namespace sateen::kernels
