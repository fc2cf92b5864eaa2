// Reduces a tile in float32, and combines the outcome with partial results in float64.
#if defined(SATEEN_CPU_REDUCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_REDUCE_INL_H
#undef SATEEN_CPU_REDUCE_INL_H
#else
#define SATEEN_CPU_REDUCE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

#include "cpu/epilogue/combine.h"
#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

template <Reduction kKind>
struct Reduce {
  static void run(Rows from, int rows, int columns, double* to, std::int64_t row_stride,
                  std::int64_t column_stride) {
    // The rows that go to one row of the partial results.
    const int height = row_stride == 0 ? rows : 1;
    for (int row = 0; row < rows; row += height, to += row_stride) {
      const float* data = from.data + row * from.stride;
      Vector across = splat(identity(kKind));
      for (int column = 0; column < columns; column += kLanes) {
        const int count = lanes_for(columns - column);
        Vector down = load(data + column, count);
        for (int i = 1; i < height; ++i) {
          down = merge(down, load(data + i * from.stride + column, count));
        }
        if (column_stride == 0) {
          across = merge(across, down);
        } else if (count == kLanes) {
          combine_lanes(down, kLanes, to + column);  // A constant count lets it be vectorised.
        } else {
          combine_lanes(down, count, to + column);
        }
      }
      if (column_stride == 0) *to = combine<kKind>(*to, of_lanes(across));
    }
  }

  /// Lanes past the edge do not count.
  static HWY_INLINE Vector load(const float* from, int count) {
    if (count == kLanes) return hn::LoadU(Floats(), from);
    return hn::IfThenElse(hn::FirstN(Floats(), count), load_some<Float32>(from, 1, count),
                          splat(identity(kKind)));
  }

  static HWY_INLINE Vector merge(Vector a, Vector b) {
    if constexpr (kKind == Reduction::sum) return a + b;
    return kKind == Reduction::max ? operations::maximum(a, b) : operations::minimum(a, b);
  }

  static HWY_INLINE float of_lanes(Vector x) {
    const Floats d;
    if constexpr (kKind == Reduction::sum) return hn::GetLane(hn::SumOfLanes(d, x));
    if (!hn::AllFalse(d, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
    return hn::GetLane(kKind == Reduction::max ? hn::MaxOfLanes(d, x) : hn::MinOfLanes(d, x));
  }

  static HWY_INLINE void combine_lanes(Vector x, int count, double* to) {
    HWY_ALIGN float lanes[kLanes];
    hn::Store(x, Floats(), lanes);
    for (int lane = 0; lane < count; ++lane) to[lane] = combine<kKind>(to[lane], lanes[lane]);
  }
};

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
