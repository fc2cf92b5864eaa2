// Winograd's transforms along one axis, with channels in the lanes.
#if defined(SATEEN_CPU_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_WINOGRAD_INL_H
#undef SATEEN_CPU_WINOGRAD_INL_H
#else
#define SATEEN_CPU_WINOGRAD_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <utility>

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

template <WinogradStage kStage, int kResults>
struct Transform {
  static constexpr ToomCook kForm{kResults};
  static constexpr int kInputs = kForm.inputs(kStage);
  static constexpr int kOutputs = kForm.outputs(kStage);

  static void run(const LineTransform& transform) {
    if (transform.present.begin == 0 && transform.present.end >= kInputs) {
      return run_lines<false>(transform);
    }
    if constexpr (kStage == WinogradStage::input) run_lines<true>(transform);
  }

  template <bool kPadded>
  static HWY_INLINE void run_lines(const LineTransform& transform) {
    const Floats d;
    const auto [lines, channels, from, to, present] = transform;
    for (std::int64_t line = 0; line < lines; ++line) {
      for (std::int64_t channel = 0; channel < channels; channel += kLanes) {
        Vector x[kInputs];
        Vector y[kOutputs];
        const float* source = from.data + line * from.step + channel;
        SATEEN_UNROLL for (int i = 0; i < kInputs; ++i) {
          x[i] = hn::Zero(d);
          if (kPadded && (i < present.begin || i >= present.end)) continue;
          x[i] = hn::LoadU(d, source);
          source += from.stride;
        }
        apply(x, y);
        float* const target = to.data + line * to.step + channel;
        SATEEN_UNROLL for (int i = 0; i < kOutputs; ++i) hn::Store(y[i], d, target + i * to.stride);
      }
    }
  }

  static HWY_INLINE void apply(Vector (&x)[kInputs], Vector (&y)[kOutputs]) {
    if constexpr (kStage == WinogradStage::output) add_and_subtract(x);
    multiply(x, y, std::make_integer_sequence<int, kOutputs>());
    if constexpr (kStage != WinogradStage::output) add_and_subtract(y);
  }

  static HWY_INLINE void add_and_subtract(Vector* x) {
    constexpr int kPaired = 2 * kForm.pairs();
    SATEEN_UNROLL for (int i = 0; i < kPaired; i += 2) {
      const Vector sum = x[i] + x[i + 1];
      x[i + 1] = x[i] - x[i + 1];
      x[i] = sum;
    }
  }

  template <int... kRow>
  static HWY_INLINE void multiply(const Vector* x, Vector* y,
                                  std::integer_sequence<int, kRow...> /*rows*/) {
    ((y[kRow] = add_terms<kRow, 0, true>(x, x[0])), ...);
  }

  /// Adds a row's terms from one column on. Zeros cost nothing, and ones no multiplication.
  template <int kRow, int kColumn, bool kFirst>
  static HWY_INLINE Vector add_terms(const Vector* x, Vector sum) {
    if constexpr (kColumn == kInputs) {
      return sum;
    } else {
      constexpr float kFactor = kForm.entry(kStage, kRow, kColumn);
      if constexpr (kFactor == 1) {
        sum = kFirst ? x[kColumn] : sum + x[kColumn];
      } else if constexpr (kFactor != 0) {
        sum = kFirst ? x[kColumn] * splat(kFactor) : hn::MulAdd(x[kColumn], splat(kFactor), sum);
      }
      return add_terms<kRow, kColumn + 1, (kFirst && kFactor == 0)>(x, sum);
    }
  }
};

template <int... kSize>
constexpr auto line_transforms(std::integer_sequence<int, kSize...> /*sizes*/) {
  return std::array{std::array{&Transform<WinogradStage::input, kLeastWinograd + kSize>::run...},
                    std::array{&Transform<WinogradStage::filter, kLeastWinograd + kSize>::run...},
                    std::array{&Transform<WinogradStage::output, kLeastWinograd + kSize>::run...}};
}

/// Multiplies the six points of a row of F(4, 3) at once, for one vector of filters, which it
/// transforms along that row in registers.
template <int kTiles>
struct RowProducts {
  using Filter = Transform<WinogradStage::filter, kFusedResults>;
  static constexpr int kPoints = Filter::kOutputs;

  static void run(const RowProduct& product, int tile, int column, const std::byte* ahead,
                  std::int64_t pace) {
    const Floats d;
    Vector sums[kPoints][kTiles];
    const float* a[kPoints];
    SATEEN_UNROLL for (int point = 0; point < kPoints; ++point) {
      a[point] = product.a + point * product.a_step + tile * kWinogradDepth;
      SATEEN_UNROLL for (int t = 0; t < kTiles; ++t) sums[point][t] = hn::Zero(d);
    }
    const std::int64_t depth = product.depth;
    const std::int64_t width = product.b_stride;
    const float* b = product.b + column;
    for (std::int64_t k = 0; k < depth; ++k, b += width, ahead += pace) {
      Vector taps[3];
      Vector points[kPoints];
      SATEEN_UNROLL for (int tap = 0; tap < 3; ++tap) {
        if (tap * kCacheLine < 3 * kLanes * int{sizeof(float)}) {
          __builtin_prefetch(ahead + tap * kCacheLine, /*write=*/0, /*L2=*/2);
        }
        taps[tap] = hn::Load(d, b + tap * depth * width);
      }
      Filter::apply(taps, points);
      SATEEN_UNROLL for (int point = 0; point < kPoints; ++point) {
        SATEEN_UNROLL for (int t = 0; t < kTiles; ++t) {
          sums[point][t] =
              hn::MulAdd(splat(a[point][t * kWinogradDepth + k]), points[point], sums[point][t]);
        }
      }
    }
    float* const first = product.sums + tile * width + column;
    const std::int64_t step = product.sums_step;
    const bool accumulate = product.accumulate;
    SATEEN_UNROLL for (int point = 0; point < kPoints; ++point) {
      SATEEN_UNROLL for (int t = 0; t < kTiles; ++t) {
        float* const to = first + point * step + t * width;
        hn::Store(accumulate ? sums[point][t] + hn::Load(d, to) : sums[point][t], d, to);
      }
    }
  }
};

template <int... kTile>
constexpr auto row_loops(std::integer_sequence<int, kTile...> /*tiles*/) {
  return std::array{&RowProducts<kTile + 1>::run...};
}

inline void multiply_row(const RowProduct& product) {
  // Six points of so many tiles take as many registers as the sums of a dense tile.
  static constexpr std::array kByTiles =
      row_loops(std::make_integer_sequence<int, kPanelVectors>());
  // The weights that follow are requested at the pace at which these are used.
  const std::int64_t pace = 3 * sizeof(Vector) / ceil_div(product.tiles, kPanelVectors);
  const auto* ahead =
      reinterpret_cast<const std::byte*>(product.b + 3 * product.depth * product.b_stride);
  for (int column = 0; column < product.columns; column += kLanes) {
    for (int tile = 0; tile < product.tiles; tile += kPanelVectors, ahead += pace * product.depth) {
      kByTiles[HWY_MIN(product.tiles - tile, kPanelVectors) - 1](product, tile, column, ahead,
                                                                 pace);
    }
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
