// The vector loops of pooling, normalisation and attention.
#if defined(SATEEN_CPU_GLUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_GLUE_INL_H
#undef SATEEN_CPU_GLUE_INL_H
#else
#define SATEEN_CPU_GLUE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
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

inline void greatest(const Window& window, std::int64_t channels, float* to) {
  for (std::int64_t channel = 0; channel < channels; channel += kLanes) {
    Vector all = splat(-math::kInfinity);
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

/// The mean of x - `centre`, or of its square.
template <bool kSquared>
HWY_INLINE float moment(const float* x, std::int64_t count, float centre) {
  const Floats d;
  // Several sums hide the latency of an addition, and round less.
  constexpr int kSums = 4;
  Vector sums[kSums];
  SATEEN_UNROLL for (Vector& sum : sums) sum = hn::Zero(d);
  std::int64_t i = 0;
  while (i + kSums * kLanes <= count) {
    SATEEN_UNROLL for (Vector& sum : sums) {
      const Vector term = hn::LoadU(d, x + i) - splat(centre);
      sum = kSquared ? hn::MulAdd(term, term, sum) : sum + term;
      i += kLanes;
    }
  }
  Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; i < count; i += kLanes) {
    const Vector term = hn::IfThenElseZero(hn::FirstN(d, lanes_for(count - i)),
                                           load_next(x + i, count - i) - splat(centre));
    sum = kSquared ? hn::MulAdd(term, term, sum) : sum + term;
  }
  return hn::GetLane(hn::SumOfLanes(d, sum)) / static_cast<float>(count);
}

inline void normalize_row(const float* x, std::int64_t count, const NormSettings& norm, float* to) {
  const auto [weight, bias, epsilon, centred] = norm;
  // Counting from one of the values keeps the sum small, and a constant row exact.
  const float mean = centred ? x[0] + moment<false>(x, count, x[0]) : 0;
  const Vector factor = splat(1 / std::sqrt(moment<true>(x, count, mean) + epsilon));
  for (std::int64_t i = 0; i < count; i += kLanes) {
    Vector y = (load_next(x + i, count - i) - splat(mean)) * factor;
    if (weight != nullptr) y *= load_next(weight + i, count - i);
    if (bias != nullptr) y += load_next(bias + i, count - i);
    store_next(y, to + i, count - i);
  }
}

/// Each pass covers all the rows, so that one row's sum across lanes overlaps the next row's work.
inline void softmax(Rows scores, int rows, std::int64_t columns, float scale) {
  const Floats d;
  const std::int64_t padded = round_up(columns, kLanes);
  const auto is_score = hn::FirstN(d, columns - (padded - kLanes));
  float of_row[kTileRows];
  for (int row = 0; row < rows; ++row) {
    float* const x = scores.data + row * scores.stride;
    float* const last = x + padded - kLanes;
    Vector most = hn::IfThenElse(is_score, hn::Load(d, last), splat(-math::kInfinity));
    hn::Store(most, d, last);
    for (const float* at = x; at < last; at += kLanes) most = hn::Max(most, hn::Load(d, at));
    // A row of minus infinities gets weights of zero, as in PyTorch.
    of_row[row] = std::max(hn::GetLane(hn::MaxOfLanes(d, most)), hwy::LowestValue<float>());
  }
  for (int row = 0; row < rows; ++row) {
    float* const x = scores.data + row * scores.stride;
    const Vector most = splat(of_row[row]);
    Vector sum = hn::Zero(d);
    for (std::int64_t i = 0; i < padded; i += kLanes) {
      const Vector y = math::decay((hn::Load(d, x + i) - most) * splat(scale * math::kLog2E));
      hn::Store(y, d, x + i);
      sum += y;
    }
    const float total = hn::GetLane(hn::SumOfLanes(d, sum));
    of_row[row] = total == 0 ? 0 : 1 / total;
  }
  for (int row = 0; row < rows; ++row) {
    float* const x = scores.data + row * scores.stride;
    const Vector factor = splat(of_row[row]);
    for (std::int64_t i = 0; i < padded; i += kLanes) {
      hn::Store(hn::Load(d, x + i) * factor, d, x + i);
    }
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
