// Transcendental functions over the whole range of float32. Highway's own are valid only on part of
// it, and it has no erf.
#if defined(SATEEN_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_MATH_INL_H
#undef SATEEN_CPU_MATH_INL_H
#else
#define SATEEN_CPU_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "cpu/simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

namespace math {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kLog2E = 1.44269504f;
// ln 2 in two parts. The first has 9 bits, so its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375f;
inline constexpr float kLn2Low = -2.12194440e-4f;
// Adding 1.5 * 2^23 rounds to an integer and leaves that integer in the low bits.
inline constexpr float kRounder = 0x1.8p23f;

/// The constant term comes first.
template <class... Rest>
HWY_INLINE Vector polynomial([[maybe_unused]] Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// Keeps NaN, on which Highway's Min and Max differ between targets.
HWY_INLINE Vector clamp(Vector x, float low, float high) {
  x = hn::IfThenElse(x < splat(low), splat(low), x);
  return hn::IfThenElse(x > splat(high), splat(high), x);
}

/// x * 2^n for the integer n in the low 9 bits, if the result is a normal number.
HWY_INLINE Vector scale(Vector x, hn::Vec<Words> n) {
  return from_bits(bits_of(x) + hn::ShiftLeft<23>(n));
}

/// A multiple of e^x on [-0.35, 0.35]: minimax, relative error 2e-9.
template <int kTimes>
HWY_INLINE Vector reduced_exp(Vector x) {
  constexpr float k = kTimes;
  return polynomial(x, k, k, k * 0.49999994f, k * 0.166664213f, k * 0.0416680574f,
                    k * 0.00837495923f, k * 0.0013842734f);
}

HWY_INLINE Vector exp(Vector x) {
  // Beyond these the result has rounded to zero or to infinity.
  x = clamp(x, -105.0f, 89.0f);
  const Vector rounded = hn::MulAdd(x, splat(kLog2E), splat(kRounder));
  const Vector n = rounded - splat(kRounder);
  const Vector r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const Vector y = reduced_exp<1>(r);
  // 2^n in two factors, so that the last product overflows or underflows as the true value does.
  const auto half = hn::ShiftRight<1>(bits_of(rounded));
  return y * scale(splat(1.0f), half) * scale(splat(1.0f), bits_of(rounded) - half);
}

/// 1 + e^x, in fewer steps than `exp`: the sum hides any underflow. For NaN it may be anything.
HWY_INLINE Vector one_plus_exp(Vector x) {
  x = hn::Min(hn::Max(x, splat(-80.0f)), splat(89.0f));
  // The low bits are the exponent field of 2^(n - 1), which is finite; the polynomial is doubled.
  const Vector rounder = splat(kRounder + 126);
  const Vector rounded = hn::MulAdd(x, splat(kLog2E), rounder);
  const Vector n = rounded - rounder;
  const Vector r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  return hn::MulAdd(reduced_exp<2>(r), from_bits(hn::ShiftLeft<23>(bits_of(rounded))), splat(1.0f));
}

/// 2^x on [-0.5, 0.5]: minimax, relative error 9e-8.
HWY_INLINE Vector fractional_exp2(Vector x) {
  return polynomial(x, 1.0f, 0.693147004f, 0.240222424f, 0.0555073358f, 0.00967151765f,
                    0.00132647424f);
}

/// 2^x, if that is a normal number.
HWY_INLINE Vector normal_exp2(Vector x) {
  const Vector rounded = x + splat(kRounder);
  return scale(fractional_exp2(x - (rounded - splat(kRounder))), bits_of(rounded));
}

/// e^x for x <= 0 or NaN. Below 2^-100 it is 0, so that a product with it is not subnormal and
/// slow.
HWY_INLINE Vector decay(Vector x) {
  // With the exponent's bias in it, the low bits are the exponent field of the power of two.
  const Vector rounder = splat(kRounder + 127);
  const Vector rounded = hn::MulAdd(x, splat(kLog2E), rounder);
  const Vector fraction = fractional_exp2(hn::MulSub(x, splat(kLog2E), rounded - rounder));
  const Vector power = from_bits(hn::ShiftLeft<23>(bits_of(rounded)));
  return hn::IfThenZeroElse(x < splat(-100 / kLog2E), fraction * power);
}

HWY_INLINE Vector log(Vector x) {
  const auto subnormal = x < splat(0x1p-126f);
  const auto bits = bits_of(hn::IfThenElse(subnormal, x * splat(0x1p23f), x));
  // x = (1 + f) * 2^n, with 1 + f between the square roots of 1/2 and 2.
  const auto exponent =
      hn::ShiftRight<23>(hn::BitCast(Integers(), bits - bits_of(splat(0.707106781f))));
  const Vector f = from_bits(bits - hn::ShiftLeft<23>(hn::BitCast(Words(), exponent))) - splat(1);
  const Vector n = hn::ConvertTo(Floats(), exponent) - hn::IfThenElseZero(subnormal, splat(23.0f));
  // ln(1 + f) = 2 atanh(s) = f - s * (f - series). As |s| < 0.172, the next term is below 2e-9.
  const Vector s = f / (f + splat(2.0f));
  const Vector series = s * s * polynomial(s * s, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
  Vector y = hn::MulAdd(n, splat(kLn2Low), hn::NegMulAdd(s, f - series, f));
  y = hn::MulAdd(n, splat(kLn2High), y);

  y = hn::IfThenElse(x < splat(kInfinity), y, x);
  y = hn::IfThenElse(x == splat(0.0f), splat(-kInfinity), y);
  return hn::IfThenElse(x < splat(0.0f), splat(kNaN), y);
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector a = hn::Abs(x);
  const Vector far = splat(1.0f) - splat(2.0f) / (exp(a + a) + splat(1.0f));
  // Near zero that subtraction cancels. The coefficients are those of Cephes' tanhf.
  const Vector odd = polynomial(a * a, -3.33332819422e-1f, 1.33314422036e-1f, -5.37397155531e-2f,
                                2.06390887954e-2f, -5.70498872745e-3f);
  const Vector near = hn::MulAdd(odd * (a * a), a, a);
  return hn::CopySign(hn::IfThenElse(a < splat(0.625f), near, far), x);
}

/// The standard normal distribution function, within 1.2e-7. It needs no division, because the
/// logarithm of the tail is nearly a parabola.
HWY_INLINE Vector normal_cdf(Vector x) {
  const Vector a = hn::Abs(x);
  // log2 of the tail on [0, 6]: minimax for the tail's absolute error, 3e-8.
  const Vector t =
      polynomial(a, -1.0f, -1.15110731f, -0.45918265f, -0.0525941141f, 0.00723269815f,
                 -0.000286097667f, -0.000117185547f, 2.35565421e-05f, -1.42820818e-06f);
  // Past 6 the tail is below 1e-9.
  const Vector tail = hn::IfThenElseZero(a < splat(6.0f), normal_exp2(t));
  return hn::IfThenElse(x > splat(0.0f), splat(1.0f) - tail, tail);
}

}  // namespace math

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
