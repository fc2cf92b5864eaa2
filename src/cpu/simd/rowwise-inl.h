// The vector loops of pooling and normalisation.
#if defined(SATEEN_CPU_ROWWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_ROWWISE_INL_H
#undef SATEEN_CPU_ROWWISE_INL_H
#else
#define SATEEN_CPU_ROWWISE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

// Floats that pooling fetches ahead along each line, as the hardware stops at every page.
inline constexpr int kPoolLead = 512;

/// For kVectors vectors from `channel`. One that would pass the last channel ends with it instead,
/// as taking a maximum twice does no harm. kPartial is for fewer channels than a vector.
template <int kVectors, bool kPartial = false>
HWY_INLINE void greatest_vectors(const Window& window, std::int64_t channel, std::int64_t channels,
                                 bool accumulate, float* to) {
  const std::int64_t count = kPartial ? channels : kLanes;
  const std::int64_t last = std::min(channel + (kVectors - 1) * kLanes, channels - count);
  const auto start = [=](int v) { return v + 1 < kVectors ? channel + v * kLanes : last; };
  Vector most[kVectors];
  SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
    most[v] = accumulate ? load_next(to + start(v), count) : splat(-math::kInfinity);
  }
  for (std::int64_t y = 0; y < window.rows.size(); ++y) {
    const float* from = window.data + y * window.row_stride;
    for (std::int64_t x = 0; x < window.columns.size(); ++x, from += window.pixel_stride) {
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        __builtin_prefetch(from + start(v) + kPoolLead);
        most[v] = operations::maximum(load_next(from + start(v), count), most[v]);
      }
    }
  }
  SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) store_next(most[v], to + start(v), count);
}

inline void greatest(const Window& window, std::int64_t channels, bool accumulate, float* to) {
  if (channels < kLanes) return greatest_vectors<1, true>(window, 0, channels, accumulate, to);
  // Several vectors share the short loops over the window, and hide each other's latency.
  std::int64_t channel = 0;
  for (; channel + 3 * kLanes < channels; channel += 4 * kLanes) {
    greatest_vectors<4>(window, channel, channels, accumulate, to);
  }
  if (channel + kLanes < channels) {
    greatest_vectors<2>(window, channel, channels, accumulate, to);
    channel += 2 * kLanes;
  }
  if (channel < channels) greatest_vectors<1>(window, channel, channels, accumulate, to);
}

template <bool kSquared>
void add_deviations(const NormStrip& strip, double* totals) {
  const Floats d;
  const std::int64_t count = strip.columns;
  const Rows fetched = strip.fetched_out;
  for (int row = 0; row < strip.rows; ++row) {
    const float* x = strip.x.data + row * strip.x.stride;
    const float* out = fetched.data + row * fetched.stride;
    const Vector centre = splat(strip.centres[row]);
    // Several sums hide the latency of an addition, and round less.
    constexpr int kSums = 4;
    Vector sums[kSums];
    SATEEN_UNROLL for (Vector& sum : sums) sum = hn::Zero(d);
    std::int64_t i = 0;
    while (i + kSums * kLanes <= count) {
      SATEEN_UNROLL for (Vector& sum : sums) {
        if (kSquared && fetched.data != nullptr) __builtin_prefetch(out + i, /*write=*/1);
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
  const Floats d;
  const std::int64_t count = strip.columns;
  const std::int64_t lead = strip.lead;
  for (int row = 0; row < strip.rows; ++row) {
    const float* x = strip.x.data + row * strip.x.stride;
    const float* weight = strip.weight.data + row * strip.weight.stride;
    const float* bias = strip.bias.data + row * strip.bias.stride;
    float* const to = strip.out.data + row * strip.out.stride;
    const Vector centre = splat(strip.centres[row]);
    const Vector factor = splat(strip.factors[row]);
    const Vector shift = splat(strip.shifts[row]);
    std::int64_t i = 0;
#pragma GCC unroll 4
    for (; i + kLanes <= count; i += kLanes) {
      if (lead != 0) __builtin_prefetch(x + i + lead);
      Vector y = hn::MulAdd(hn::LoadU(d, x + i) - centre, factor, shift);
      if constexpr (kWeight) y *= hn::LoadU(d, weight + i);
      if constexpr (kBias) y += hn::LoadU(d, bias + i);
      hn::StoreU(y, d, to + i);
    }
    if (i == count) continue;
    Vector y = hn::MulAdd(load_next(x + i, count - i) - centre, factor, shift);
    if constexpr (kWeight) y *= load_next(weight + i, count - i);
    if constexpr (kBias) y += load_next(bias + i, count - i);
    store_next(y, to + i, count - i);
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
