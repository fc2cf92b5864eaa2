// The narrow floating-point types, one element at a time. All round to nearest even.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "sateen/dtype.h"

namespace sateen::detail {

/// A sign, kExponent bits and kFraction bits. It knows no infinity and no NaN.
template <int kExponent, int kFraction>
struct Minifloat {
  static constexpr int kBias = (1 << (kExponent - 1)) - 1;
  static constexpr int kShift = 23 - kFraction;
  static constexpr std::uint32_t kSign = 1U << (kExponent + kFraction);
  static constexpr std::uint32_t kRebias = (127 - kBias) << 23;
  /// Subnormals to the unit.
  static constexpr float kSteps = 1 << (kBias - 1 + kFraction);

  static float decode(std::uint32_t bits) {
    const std::uint32_t rest = bits & (kSign - 1);
    const float magnitude = rest >> kFraction == 0
                                ? static_cast<float>(rest) / kSteps
                                : std::bit_cast<float>((rest << kShift) + kRebias);
    return (bits & kSign) != 0 ? -magnitude : magnitude;
  }

  /// For a value within the type's range.
  static std::uint32_t encode(float value) {
    const float magnitude = std::abs(value);
    const auto bits = std::bit_cast<std::uint32_t>(magnitude);
    const std::uint32_t rest =
        magnitude * kSteps < (1 << kFraction)
            ? static_cast<std::uint32_t>(std::rint(magnitude * kSteps))
            : (bits - kRebias + (1U << (kShift - 1)) - 1 + (bits >> kShift & 1)) >> kShift;
    return std::signbit(value) ? rest | kSign : rest;
  }
};

using Fp8 = Minifloat<4, 3>;
using Half = Minifloat<5, 10>;

inline float from_float16(std::uint32_t bits) {
  if ((bits & 0x7C00) != 0x7C00) return Half::decode(bits);
  return std::bit_cast<float>((bits & 0x8000) << 16 | 0x7F800000 | (bits & 0x3FF) << 13);
}

inline float from_bfloat16(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

/// For a value that is not NaN.
inline std::uint32_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/// Element `i` of an array of any floating-point type.
inline float float_at(const void* data, DType dtype, std::int64_t i) {
  if (dtype == DType::float32) return static_cast<const float*>(data)[i];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(data)[i];
  return dtype == DType::float16 ? from_float16(bits) : from_bfloat16(bits);
}

}  // namespace sateen::detail
