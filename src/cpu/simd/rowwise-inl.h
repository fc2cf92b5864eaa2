// The vector loops of pooling and normalisation.
#if defined(SATEEN_CPU_ROWWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_ROWWISE_INL_H
#undef SATEEN_CPU_ROWWISE_INL_H
#else
#define SATEEN_CPU_ROWWISE_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

/// Reads up to a vector of the `remaining` floats. The other lanes are zero.
HWY_INLINE Vector load_next(const float* from, std::int64_t remaining) {
  if (HWY_LIKELY(remaining >= kLanes)) return hn::LoadU(Floats(), from);
  return load_some<Float32>(from, 1, static_cast<int>(remaining));
}

HWY_INLINE void store_next(Vector x, float* to, std::int64_t remaining) {
  if (HWY_LIKELY(remaining >= kLanes)) return hn::StoreU(x, Floats(), to);
  store_some<Float32>(x, to, 1, static_cast<int>(remaining));
}

inline void greatest(const Window& window, std::int64_t channels, bool accumulate, float* to) {
  for (std::int64_t channel = 0; channel < channels; channel += kLanes) {
    Vector all = accumulate ? load_next(to + channel, channels - channel) : splat(-math::kInfinity);
    for (std::int64_t y = 0; y < window.rows.size(); ++y) {
      const float* from = window.data + y * window.row_stride + channel;
      Vector row = load_next(from, channels - channel);
      for (std::int64_t x = 1; x < window.columns.size(); ++x) {
        from += window.pixel_stride;
        row = operations::maximum(load_next(from, channels - channel), row);
      }
      all = operations::maximum(row, all);
    }
    store_next(all, to + channel, channels - channel);
  }
}

template <bool kSquared>
void add_deviations(const NormStrip& strip, double* totals) {
  const Floats d;
  const std::int64_t count = strip.columns;
  for (int row = 0; row < strip.rows; ++row) {
    const float* x = strip.x.data + row * strip.x.stride;
    const Vector centre = splat(strip.centres[row]);
    // Several sums hide the latency of an addition, and round less.
    constexpr int kSums = 4;
    Vector sums[kSums];
    SATEEN_UNROLL for (Vector& sum : sums) sum = hn::Zero(d);
    std::int64_t i = 0;
    while (i + kSums * kLanes <= count) {
      SATEEN_UNROLL for (Vector& sum : sums) {
        const Vector term = hn::LoadU(d, x + i) - centre;
        sum = kSquared ? hn::MulAdd(term, term, sum) : sum + term;
        i += kLanes;
      }
    }
    Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; i < count; i += kLanes) {
      const Vector term = hn::IfThenElseZero(hn::FirstN(d, lanes_for(count - i)),
                                             load_next(x + i, count - i) - centre);
      sum = kSquared ? hn::MulAdd(term, term, sum) : sum + term;
    }
    totals[row] += hn::GetLane(hn::SumOfLanes(d, sum));
  }
}

template <bool kWeight, bool kBias>
void normalize_rows(const NormStrip& strip) {
  const std::int64_t count = strip.columns;
  for (int row = 0; row < strip.rows; ++row) {
    const float* x = strip.x.data + row * strip.x.stride;
    const float* weight = strip.weight.data + row * strip.weight.stride;
    const float* bias = strip.bias.data + row * strip.bias.stride;
    float* const to = strip.out.data + row * strip.out.stride;
    const Vector centre = splat(strip.centres[row]);
    const Vector factor = splat(strip.factors[row]);
    const Vector shift = splat(strip.shifts[row]);
    for (std::int64_t i = 0; i < count; i += kLanes) {
      Vector y = hn::MulAdd(load_next(x + i, count - i) - centre, factor, shift);
      if constexpr (kWeight) y *= load_next(weight + i, count - i);
      if constexpr (kBias) y += load_next(bias + i, count - i);
      store_next(y, to + i, count - i);
    }
  }
}

inline void normalize(const NormStrip& strip) {
  static constexpr std::array kByOperands = {
      &normalize_rows<false, false>, &normalize_rows<false, true>, &normalize_rows<true, false>,
      &normalize_rows<true, true>};
  kByOperands[(strip.weight.data != nullptr ? 2 : 0) + (strip.bias.data != nullptr ? 1 : 0)](strip);
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
