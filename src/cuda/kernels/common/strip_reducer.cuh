// Reduces one warp's strip of 16 rows to partial results, which reduce_kernel.cuh then combines.
#pragma once

#include "cuda/kernels/common/combine.cuh"
#include "cuda/kernels/common/slab.cuh"

namespace sateen::kernels {

/// A window here starts at the strip's first partial result, and has the strip's rows and columns.
template <Combine kHow, bool kOverRows, bool kOverColumns>
struct StripReducer {
  /// Takes the block at column `first`. `running` carries this lane's two rows along the strip.
  static SATEEN_INLINE void add(float (&running)[2], const Window& strip, int first,
                                const Block& block) {
    const int row = lane_index() / 4;
    const int column = first + lane_index() % 4 * 2;
    Block values;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const bool inside =
          row + i / 2 % 2 * 8 < strip.rows && column + i / 4 * 8 + i % 2 < strip.columns;
      values[i] = inside ? block[i] : identity<kHow>();
    }
    if constexpr (kOverColumns) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float* v = values + 2 * half;
        running[half] = join(first == 0 ? identity<kHow>() : running[half],
                             join(join(v[0], v[1]), join(v[4], v[5])));
      }
    } else {
      // Each exchange halves the columns that a lane keeps: four shuffles, not twelve.
      const float even = exchange<16>(join(values[0], values[2]), join(values[4], values[6]));
      const float odd = exchange<16>(join(values[1], values[3]), join(values[5], values[7]));
      const float total = combine_lanes<kHow, 4, 4>(exchange<8>(even, odd));
      const int kept = column + row / 4 * 8 + row / 2 % 2;
      if (row % 2 == 0 && strip.rows > 0 && kept < strip.columns)
        store(strip.data + kept * strip.column_stride, total);
    }
  }

  static SATEEN_INLINE void finish(const float (&running)[2], const Window& strip) {
    if constexpr (kOverRows && kOverColumns) {
      const float total = combine_lanes<kHow, 1, 16>(join(running[0], running[1]));
      if (lane_index() == 0) store(strip.data, total);
    } else if constexpr (kOverColumns) {
      const float total = combine_lanes<kHow, 2, 2>(exchange<1>(running[0], running[1]));
      const int row = lane_index() / 4 + lane_index() % 2 * 8;
      if (lane_index() % 4 < 2 && row < strip.rows)
        store(strip.data + row * strip.row_stride, total);
    }
  }

 private:
  static SATEEN_INLINE float join(float a, float b) { return combine<kHow>(a, b); }
  static SATEEN_INLINE void store(char* to, float value) {
    store_element<Type::float32>(to, value);
  }

  /// Of two lanes that differ in kBit, the lower gets both `low`s combined, the upper both `high`s.
  template <int kBit>
  static SATEEN_INLINE float exchange(float low, float high) {
    const bool upper = lane_index() & kBit;
    return join(upper ? high : low, __shfl_xor_sync(~0u, upper ? low : high, kBit));
  }
};

}  // namespace sateen::kernels
