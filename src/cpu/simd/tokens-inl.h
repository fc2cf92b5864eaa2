// Rounds tokens to 8 bits. Each is divided by its scale, since a reciprocal would move ties.
#if defined(SATEEN_CPU_TOKENS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_TOKENS_INL_H
#undef SATEEN_CPU_TOKENS_INL_H
#else
#define SATEEN_CPU_TOKENS_INL_H
#endif

#include <hwy/highway.h>

#include <bit>
#include <cmath>
#include <limits>

#include "cpu/simd/code_kernels.h"
#include "cpu/simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

inline float token_scale(const float* token, std::int64_t depth, float largest, float fixed) {
  // As integers, magnitudes keep their order and NaN is above infinity.
  const Integers d;
  auto first = hn::Zero(d);
  auto second = first;
  const auto magnitude = [&](std::int64_t k) HWY_ATTR {
    return hn::BitCast(d, hn::Abs(hn::LoadU(Floats(), token + k)));
  };
  for (std::int64_t k = 0; k < depth; k += 2 * kLanes) {
    first = hn::Max(first, magnitude(k));
    second = hn::Max(second, magnitude(k + kLanes));
  }
  const auto most = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(d, hn::Max(first, second))));
  if (std::isnan(most) || (fixed == 0 && std::isinf(most))) return NAN;
  return fixed != 0 ? fixed : HWY_MAX(most / largest, std::numeric_limits<float>::min());
}

HWY_INLINE Vector clamped_quotient(const float* from, float scale, float least, float largest) {
  return hn::Min(hn::Max(hn::LoadU(Floats(), from) / splat(scale), splat(least)), splat(largest));
}

inline void round_to_bytes(const float* token, std::int64_t depth, float scale, std::int8_t* to) {
  const hn::Rebind<std::int8_t, Floats> bytes;
  for (std::int64_t k = 0; k < depth; k += kLanes) {
    const auto codes = hn::NearestInt(clamped_quotient(token + k, scale, -128, 127));
    hn::StoreU(hn::DemoteTo(bytes, codes), bytes, to + k);
  }
}

HWY_INLINE Vector nearest_fp8(Vector x) {
  // The last place of this power of two is that of x's code, so the addition does the rounding.
  const Vector power = from_bits(bits_of(hn::Max(hn::Abs(x), splat(0x1p-6F))) & word(0x7F800000));
  const Vector carrier = power * splat(0x1p20F);
  return hn::CopySignToAbs(hn::Abs(x) + carrier - carrier, x);
}

inline void round_to_floats(QuantizedFormat format, const float* token, std::int64_t depth,
                            float scale, float* to) {
  for (std::int64_t k = 0; k < depth; k += kLanes) {
    const Vector codes = format == QuantizedFormat::fp8
                             ? nearest_fp8(clamped_quotient(token + k, scale, -448, 448))
                             : hn::Round(clamped_quotient(token + k, scale, -128, 127));
    hn::StoreU(codes * splat(scale), Floats(), to + k);
  }
}

// The compiler turns these three into vector code for the target.

inline void widen_bytes(const std::int8_t* HWY_RESTRICT token, std::int64_t depth,
                        std::int16_t* HWY_RESTRICT to) {
  for (std::int64_t pair = 0; pair < depth / 2; ++pair) {
    to[pair] = token[2 * pair];
    to[depth / 2 + pair] = token[2 * pair + 1];
  }
}

inline void add_up_bytes(const std::int8_t* token, const CodePanel& groups, float* totals) {
  for (std::int64_t group = 0, k = 0; group < groups.groups; ++group) {
    int total = 0;
    for (const std::int64_t end = groups.end_of(group); k < end; ++k) total += token[k];
    totals[group] = static_cast<float>(total);
  }
}

inline void add_up_floats(const float* token, const CodePanel& groups, float* totals) {
  for (std::int64_t group = 0, k = 0; group < groups.groups; ++group) {
    std::array<float, 8> sums = {};
    for (const std::int64_t end = groups.end_of(group); k < end; k += 8) {
      for (int i = 0; i < 8; ++i) sums[i] += token[k + i];
    }
    totals[group] =
        sums[0] + sums[1] + (sums[2] + sums[3]) + (sums[4] + sums[5] + (sums[6] + sums[7]));
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
