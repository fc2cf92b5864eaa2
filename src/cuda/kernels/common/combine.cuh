// The arithmetic of reductions.
#pragma once

#include "cuda/kernels/common/operations.cuh"

namespace sateen::kernels {

template <Combine kHow>
SATEEN_INLINE float identity() {
  if constexpr (kHow == Combine::sum) return 0.0f;
  return __uint_as_float(kHow == Combine::max ? 0xff800000u : 0x7f800000u);
}

template <Combine kHow>
SATEEN_INLINE float combine(float a, float b) {
  if constexpr (kHow == Combine::sum) return a + b;
  return kHow == Combine::max ? Operations<true>::maximum(a, b) : Operations<true>::minimum(a, b);
}

/// Combines the lanes whose indices differ only in the bits from kLow to kHigh.
template <Combine kHow, int kLow, int kHigh>
SATEEN_INLINE float combine_lanes(float value) {
#pragma unroll
  for (int bit = kLow; bit <= kHigh; bit *= 2) {
    value = combine<kHow>(value, __shfl_xor_sync(~0u, value, bit));
  }
  return value;
}

}  // namespace sateen::kernels
