// Rounds a token to 8 bits. Every kernel that does so shares this.
#pragma once

#include "cuda/kernels/common/base.cuh"
#include "cuda/kernels/quant/code_layout.h"

namespace sateen::kernels {

constexpr Code code_of(Port port) {
  return port.access == Access::staged_int8 ? Code::int8 : Code::fp8;
}

/// The largest magnitude so far. As integers, magnitudes keep their order and NaN is above
/// infinity.
template <Type kType>
struct Peak {
  u32 bits = 0;

  /// A word holds one float32, or two of 16 bits.
  SATEEN_INLINE void add(u32 word) {
    if constexpr (kType == Type::float32) {
      bits = max(bits, word & 0x7fffffffu);
    } else {
#if __CUDA_ARCH__ >= 900
      if constexpr (kType == Type::float16) {
        asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(bits) : "r"(word));
      } else {
        asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(bits) : "r"(word));
      }
#else
      bits = __vmaxu2(bits, word & 0x7fff7fffu);
#endif
    }
  }

  /// The bits of a float32, over kLanes neighbouring lanes.
  template <int kLanes>
  SATEEN_INLINE u32 over_lanes() const {
    u32 most = bits;
    if constexpr (kType != Type::float32)
      most = __float_as_uint(to_float<kType>(max(bits & 0x7fff, bits >> 16 & 0x7fff)));
#pragma unroll
    for (int bit = 1; bit < kLanes && bit < 32; bit *= 2)
      most = max(most, __shfl_xor_sync(~0u, most, bit));
    return most;
  }
};

/// The bytes of the nearest codes. It needs compute capability 8.9.
SATEEN_INLINE u32 fp8_codes(float a, float b, float c, float d) {
  u32 four;
  asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high};}"
      : "=r"(four)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return four;
}

/// With kExact, each code is that of a true division. Without, one that is all but a tie may
/// differ.
template <Code kCode, bool kExact = true>
class TokenRounder {
  static constexpr float kLargest = kCode == Code::int8 ? 127.0f : 448.0f;

 public:
  /// `fixed` is 0 unless all tokens have that scale.
  SATEEN_INLINE TokenRounder(u32 peak, float fixed) {
    constexpr u32 kInfinity = 0x7f800000u;
    const float most = __uint_as_float(peak);
    scale_ =
        fixed != 0 ? fixed : fmaxf(kExact ? most / kLargest : most * (1 / kLargest), 0x1p-126f);
    inverse_ = kExact ? 1 / scale_ : __fdividef(1, scale_);
    if (peak > kInfinity || (peak == kInfinity && fixed == 0)) scale_ = __uint_as_float(~0u >> 1);
  }

  /// NaN for a token that has none, or holds a NaN.
  SATEEN_INLINE float scale() const { return scale_; }

  SATEEN_INLINE float code(float x) const {
    if constexpr (kCode == Code::int8) return __fsub_rn(carried_integer(x), kCarrier);
    // The last place of the carrier is that of the code, so the addition does the rounding.
    const float magnitude = fminf(fabsf(quotient(x)), kLargest);
    const float carrier =
        __uint_as_float((__float_as_uint(fmaxf(magnitude, 0x1p-6f)) & 0x7f800000u) + (20u << 23));
    return copysignf(__fsub_rn(__fadd_rn(magnitude, carrier), carrier), x);
  }

  /// The bytes of four codes.
  SATEEN_INLINE u32 bytes(float a, float b, float c, float d) const {
    if constexpr (kCode == Code::int8) {
      const auto low = [this](float x) { return __float_as_uint(carried_integer(x)); };
      return __byte_perm(__byte_perm(low(a), low(b), 0x40), __byte_perm(low(c), low(d), 0x40),
                         0x5410);
    } else {
      return fp8_codes(quotient(a), quotient(b), quotient(c), quotient(d));
    }
  }

  /// The same for two words of 16-bit elements.
  template <Type kType>
  SATEEN_INLINE u32 bytes(u32 first, u32 second) const {
    const float2 a = unpack_pair<kType>(first), b = unpack_pair<kType>(second);
    return bytes(a.x, a.y, b.x, b.y);
  }

 private:
  /// Its last place is 1, on either side of it.
  static constexpr float kCarrier = 0x1.8p23f;

  SATEEN_INLINE float quotient(float x) const {
    if constexpr (!kExact) return x * inverse_;
    // The bound keeps an infinity from meeting another in the remainder.
    const float guess = fminf(fmaxf(x * inverse_, -512.0f), 512.0f);
    return fmaf(fmaf(-guess, scale_, x), inverse_, guess);
  }
  SATEEN_INLINE float carried_integer(float x) const {
    return __fadd_rn(fminf(fmaxf(quotient(x), -128.0f), 127.0f), kCarrier);
  }

  float scale_;
  float inverse_;
};

}  // namespace sateen::kernels
