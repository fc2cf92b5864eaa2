// The GPU's definition of each row of the epilogue's operation table.
#pragma once

#include "cuda/kernels/common/base.cuh"

namespace sateen::kernels {

/// With kPrecise, for float32 results, errors are a few float32 ulps. Without it, for 16-bit
/// results, some functions use the special-function unit and stay far below one 16-bit ulp. With
/// kFp8, for results that are rounded to that, GELU only stays far below one of its ulps.
template <bool kPrecise, bool kFp8 = false>
struct Operations {
  static constexpr float kLog2E = 1.4426950409f;

  static SATEEN_INLINE float add(float a, float b) { return a + b; }
  static SATEEN_INLINE float subtract(float a, float b) { return a - b; }
  static SATEEN_INLINE float multiply(float a, float b) { return a * b; }
  static SATEEN_INLINE float divide(float a, float b) {
    if constexpr (kPrecise) return a / b;
    float quotient;
    asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
    return quotient;
  }
  static SATEEN_INLINE float negative(float x) { return -x; }

  /// As in PyTorch, a scalar exponent of a half is a square root, which differs at minus infinity.
  template <bool kScalar = false>
  static SATEEN_INLINE float power(float base, float exponent) {
    if (exponent != 2.0f && exponent != 3.0f) return any_power<kScalar>(base, exponent);
    return base * base * (exponent == 3.0f ? base : 1.0f);
  }
  /// Not inlined: a copy for each element would push the epilogue out of the instruction cache.
  template <bool kScalar>
  static __device__ __noinline__ float any_power(float base, float exponent) {
    if (kScalar && exponent == 0.5f) return sqrt(base);
    if (kScalar && exponent == -0.5f) return rsqrt(base);
    if constexpr (kPrecise) return powf(base, exponent);
    const bool one =
        exponent == 0.0f || fabsf(base) == 1.0f && exponent == exponent || base == 1.0f;
    const float magnitude = one ? 1.0f : exp2f(exponent * __log2f(fabsf(base)));
    const bool whole = exponent == truncf(exponent);
    const bool odd = whole && exponent * 0.5f != truncf(exponent * 0.5f);
    if (base < 0.0f && !whole && !isinf(base)) return __int_as_float(0x7fffffff);
    return odd ? copysignf(magnitude, base) : magnitude;
  }

  static SATEEN_INLINE float less(float a, float b) { return a < b; }
  static SATEEN_INLINE float less_equal(float a, float b) { return a <= b; }
  static SATEEN_INLINE float equal(float a, float b) { return a == b; }
  static SATEEN_INLINE float not_equal(float a, float b) { return a != b; }
  static SATEEN_INLINE float logical_and(float a, float b) { return a != 0.0f && b != 0.0f; }
  static SATEEN_INLINE float logical_or(float a, float b) { return a != 0.0f || b != 0.0f; }
  static SATEEN_INLINE float logical_not(float x) { return x == 0.0f; }
  static SATEEN_INLINE float where(float condition, float a, float b) {
    return condition != 0.0f ? a : b;
  }

  static SATEEN_INLINE float minimum(float a, float b) { return -maximum(-a, -b); }
  static SATEEN_INLINE float maximum(float a, float b) {
#if __CUDA_ARCH__ >= 800
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
#else
    return a > b || a != a ? a : b;
#endif
  }
  static SATEEN_INLINE float abs(float x) { return fabsf(x); }
  static SATEEN_INLINE float relu(float x) { return maximum(x, 0.0f); }
  static SATEEN_INLINE float leaky_relu(float x, float slope) { return x > 0.0f ? x : x * slope; }

  static SATEEN_INLINE float gelu(float x) {
    if constexpr (kPrecise) return 0.5f * x * (1.0f + erff(x * 0.7071067812f));
    // gelu(x) = relu(x) - |x| Q(|x|), where Q is the normal distribution's tail. The polynomial is
    // a minimax fit of log2 Q, within 2.4e-7 of Q: ten instructions against erff's thirty.
    const float t = fminf(fabsf(x), 16.0f);
    if constexpr (kFp8) {
      // Within 3.4e-4 of GELU, and 1.1% of its value down to -3.5.
      const float cubic = fmaf(fmaf(t, -0.02124881f, -0.5084511f), t, -1.12735444f);
      return fmaf(-t, fast_exp2(fmaf(cubic, t, -1.0f)), relu(x));
    }
    float p = fmaf(t, 3.06800132e-5f, -7.35294316e-4f);
    p = fmaf(p, t, 7.92984325e-3f);
    p = fmaf(p, t, -5.31312577e-2f);
    p = fmaf(p, t, -0.459000511f);
    p = fmaf(p, t, -1.15112674f);
    return fmaf(-t, fast_exp2(fmaf(p, t, -1.0f)), relu(x));
  }
  static SATEEN_INLINE float gelu_tanh(float x) {
    // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
    constexpr float kScale = -2.0f * 0.7978845608f * kLog2E;
    return x * fast_reciprocal(1.0f + fast_exp2(x * fmaf(x * x, kScale * 0.044715f, kScale)));
  }
  static SATEEN_INLINE float sigmoid(float x) {
    return fast_reciprocal(1.0f + (kPrecise ? expf(-x) : fast_exp2(x * -kLog2E)));
  }
  static SATEEN_INLINE float silu(float x) { return x * sigmoid(x); }
  static SATEEN_INLINE float tanh(float x) { return tanhf(x); }
  static SATEEN_INLINE float hardswish(float x) {
    return x * (fminf(fmaxf(x + 3.0f, 0.0f), 6.0f) * (1.0f / 6.0f));
  }

  static SATEEN_INLINE float exp(float x) { return kPrecise ? expf(x) : exp2f(x * kLog2E); }
  static SATEEN_INLINE float log(float x) { return logf(x); }
  static SATEEN_INLINE float sqrt(float x) {
    if constexpr (kPrecise) return sqrtf(x);
    float root;
    asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(x));
    return root;
  }
  static SATEEN_INLINE float rsqrt(float x) { return rsqrtf(x); }

  static SATEEN_INLINE float expm1(float x) { return expm1f(x); }
  static SATEEN_INLINE float log1p(float x) { return log1pf(x); }
  static SATEEN_INLINE float erf(float x) { return erff(x); }
  static SATEEN_INLINE float sin(float x) { return sinf(x); }
  static SATEEN_INLINE float cos(float x) { return cosf(x); }
  static SATEEN_INLINE float floor(float x) { return floorf(x); }
  static SATEEN_INLINE float round(float x) { return rintf(x); }
  static SATEEN_INLINE float fmod(float a, float b) { return fmodf(a, b); }
  static SATEEN_INLINE float as_float16(float x) { return rounded<Type::float16>(x); }
  static SATEEN_INLINE float as_bfloat16(float x) { return rounded<Type::bfloat16>(x); }

 private:
  template <Type kType>
  static SATEEN_INLINE float rounded(float x) {
    return unpack_pair<kType>(pack_pair<kType>(x, 0.0f)).x;
  }
  static SATEEN_INLINE float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
  }
  static SATEEN_INLINE float fast_reciprocal(float x) {
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
  }
};

}  // namespace sateen::kernels
