// One definition for each row of the table of epilogue operations, and the loop that applies one.
#if defined(SATEEN_CPU_OPERATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_OPERATIONS_INL_H
#undef SATEEN_CPU_OPERATIONS_INL_H
#else
#define SATEEN_CPU_OPERATIONS_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

namespace operations {

using Mask = hn::Mask<Floats>;

HWY_INLINE Vector one_if(Mask mask) { return hn::IfThenElseZero(mask, splat(1.0f)); }
HWY_INLINE Vector one_unless(Mask mask) { return hn::IfThenZeroElse(mask, splat(1.0f)); }
// NaN is true, so every test of truth goes through this one comparison.
HWY_INLINE Mask is_false(Vector x) { return x == splat(0.0f); }
HWY_INLINE bool all_equal(Vector x, float value) {
  return hn::AllTrue(Floats(), x == splat(value));
}

/// For functions that models call on few elements.
HWY_INLINE Vector by_lane(Vector x, Vector y, float (*function)(float, float)) {
  HWY_ALIGN float first[kLanes];
  HWY_ALIGN float second[kLanes];
  hn::Store(x, Floats(), first);
  hn::Store(y, Floats(), second);
  for (int lane = 0; lane < kLanes; ++lane) first[lane] = function(first[lane], second[lane]);
  return hn::Load(Floats(), first);
}

template <class Element>
HWY_INLINE Vector rounded(Vector x) {
  typename Element::Storage lanes[kLanes];
  Element::store(x, lanes);
  return Element::load(Floats(), lanes);
}

HWY_INLINE Vector add(Vector a, Vector b) { return a + b; }
HWY_INLINE Vector subtract(Vector a, Vector b) { return a - b; }
HWY_INLINE Vector multiply(Vector a, Vector b) { return a * b; }
HWY_INLINE Vector divide(Vector a, Vector b) { return a / b; }
HWY_INLINE Vector negative(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector abs(Vector x) { return hn::Abs(x); }

HWY_INLINE Vector less(Vector a, Vector b) { return one_if(a < b); }
HWY_INLINE Vector less_equal(Vector a, Vector b) { return one_if(a <= b); }
HWY_INLINE Vector equal(Vector a, Vector b) { return one_if(a == b); }
HWY_INLINE Vector not_equal(Vector a, Vector b) { return one_unless(a == b); }
HWY_INLINE Vector logical_and(Vector a, Vector b) {
  return one_unless(hn::Or(is_false(a), is_false(b)));
}
HWY_INLINE Vector logical_or(Vector a, Vector b) {
  return one_unless(hn::And(is_false(a), is_false(b)));
}
HWY_INLINE Vector logical_not(Vector x) { return one_if(is_false(x)); }
HWY_INLINE Vector where(Vector condition, Vector a, Vector b) {
  return hn::IfThenElse(is_false(condition), b, a);
}

HWY_INLINE Vector minimum(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b);
}
HWY_INLINE Vector maximum(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b);
}

HWY_INLINE Vector exp(Vector x) { return math::exp(x); }
HWY_INLINE Vector log(Vector x) { return math::log(x); }
HWY_INLINE Vector tanh(Vector x) { return math::tanh(x); }
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector rsqrt(Vector x) { return splat(1.0f) / hn::Sqrt(x); }

HWY_INLINE Vector power(Vector x, Vector y) {
  // The scalar exponents that PyTorch also rewrites. The branches go the same way for a whole call.
  if (all_equal(y, 2.0f)) return x * x;
  if (all_equal(y, 3.0f)) return x * x * x;
  if (all_equal(y, 0.5f)) return sqrt(x);
  if (all_equal(y, -0.5f)) return rsqrt(x);
  if (all_equal(y, -1.0f)) return splat(1.0f) / x;
  // exp(y log x) in float32 would be off by up to 100 units in the last place.
  return by_lane(x, y, [](float a, float b) { return std::pow(a, b); });
}

HWY_INLINE Vector relu(Vector x) { return hn::IfThenZeroElse(x < splat(0.0f), x); }
HWY_INLINE Vector leaky_relu(Vector x, Vector slope) {
  return hn::IfThenElse(x > splat(0.0f), x, x * slope);
}
HWY_INLINE Vector sigmoid(Vector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, splat(1.0f) / math::one_plus_exp(hn::Neg(x)));
}
HWY_INLINE Vector silu(Vector x) { return x / math::one_plus_exp(hn::Neg(x)); }
HWY_INLINE Vector hardswish(Vector x) {
  return x * (math::clamp(x + splat(3.0f), 0.0f, 6.0f) * splat(1.0f / 6));
}
HWY_INLINE Vector gelu(Vector x) { return x * math::normal_cdf(x); }
HWY_INLINE Vector gelu_tanh(Vector x) {
  // (1 + tanh u) / 2 = 1 / (1 + exp(-2u)), for u = sqrt(2 / pi) (x + 0.044715 x^3).
  return x / math::one_plus_exp(x * math::polynomial(x * x, -1.59576912f, -0.0713548163f));
}

HWY_INLINE Vector expm1(Vector x) {
  // Near 0 the difference would cancel; the series' next term is below 1e-8 of its sum there.
  const Vector series = x * math::polynomial(x, 1.0f, 1 / 2.0f, 1 / 6.0f, 1 / 24.0f, 1 / 120.0f,
                                             1 / 720.0f, 1 / 5040.0f, 1 / 40320.0f, 1 / 362880.0f);
  return hn::IfThenElse(hn::Abs(x) < splat(0.5f), series, exp(x) - splat(1.0f));
}
HWY_INLINE Vector erf(Vector x) {
  const Vector series = x * math::polynomial(x * x, 1.12837917f, -0.376126389f, 0.112837917f,
                                             -0.0268661706f, 0.00522397763f, -0.000854832702f);
  const Vector far = hn::MulSub(splat(2.0f), math::normal_cdf(x * splat(1.41421356f)), splat(1.0f));
  return hn::IfThenElse(hn::Abs(x) >= splat(0.5f), far, series);
}
HWY_INLINE Vector log1p(Vector x) {
  return by_lane(x, x, [](float a, float) { return std::log1p(a); });
}
HWY_INLINE Vector sin(Vector x) {
  return by_lane(x, x, [](float a, float) { return std::sin(a); });
}
HWY_INLINE Vector cos(Vector x) {
  return by_lane(x, x, [](float a, float) { return std::cos(a); });
}
HWY_INLINE Vector fmod(Vector x, Vector y) {
  return by_lane(x, y, [](float a, float b) { return std::fmod(a, b); });
}
HWY_INLINE Vector floor(Vector x) {
  return by_lane(x, x, [](float a, float) { return std::floor(a); });
}
HWY_INLINE Vector round(Vector x) {
  return by_lane(x, x, [](float a, float) { return std::nearbyint(a); });
}
HWY_INLINE Vector as_float16(Vector x) { return rounded<Float16>(x); }
HWY_INLINE Vector as_bfloat16(Vector x) { return rounded<BFloat16>(x); }

}  // namespace operations

inline void count(std::int64_t first, std::int64_t step, int columns, float* to) {
  const Floats d;
  // Both terms are exact in float32 for any index below 2^40, so only their sum is rounded.
  const std::int64_t low = first & 0xFFFF;
  const Vector high = splat(static_cast<float>(first - low));
  const Vector steps = splat(static_cast<float>(step));
  Vector x = hn::MulAdd(hn::Iota(d, 0), steps, splat(static_cast<float>(low)));
  for (int i = 0; i < columns; i += kLanes, x = hn::MulAdd(splat(kLanes), steps, x)) {
    hn::StoreU(high + x, d, to + i);
  }
}

template <int kArity, auto kFunction>
void map(const Instruction& instruction, const Rows* values, Rows result, int rows, int columns) {
  const Floats d;
  // Copies, because a vector store may alias anything.
  const Rows first = values[instruction.args[0]];
  const Rows second = values[instruction.args[kArity > 1 ? 1 : 0]];
  const Rows third = values[instruction.args[kArity > 2 ? 2 : 0]];
  for (int row = 0; row < rows; ++row) {
    const float* a = first.data + row * first.stride;
    [[maybe_unused]] const float* b = second.data + row * second.stride;
    [[maybe_unused]] const float* c = third.data + row * third.stride;
    float* to = result.data + row * result.stride;
    for (int i = 0; i < columns; i += kLanes) {
      Vector x = hn::LoadU(d, a + i);
      if constexpr (kArity == 1) {
        x = kFunction(x);
      } else if constexpr (kArity == 2) {
        x = kFunction(x, hn::LoadU(d, b + i));
      } else {
        x = kFunction(x, hn::LoadU(d, b + i), hn::LoadU(d, c + i));
      }
      hn::StoreU(x, d, to + i);
    }
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
