// A few elements of a row, on their way between global memory and a thread's registers.
#pragma once

#include "cuda/kernels/common/base.cuh"

namespace sateen::kernels {

/// kWidth elements as they were read. If kVector they are neighbours, aligned to their size or to
/// 16 bytes.
template <Type kType, int kWidth, bool kVector>
struct Run {
  static constexpr bool kPaired = kVector && size_of(kType) == 2;
  static constexpr int kWords = kPaired ? kWidth / 2 : kWidth;

  alignas(kVector ? (kWords < 4 ? 4 * kWords : 16) : 4) u32 words[kWords];

  static SATEEN_INLINE Run load(const char* first, i64 stride) {
    Run run;
    if constexpr (kVector) {
      run = *reinterpret_cast<const Run*>(first);
    } else {
#pragma unroll
      for (int i = 0; i < kWords; ++i) run.words[i] = load_bits<kType>(first + i * stride);
    }
    return run;
  }

  static SATEEN_INLINE void store(char* first, i64 stride, const float (&values)[kWidth]) {
    Run run;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (!kVector) store_element<kType>(first + i * stride, values[i]);
      if constexpr (!kPaired) run.words[i] = __float_as_uint(values[i]);
      if constexpr (kPaired) run.words[i] = pack_pair<kType>(values[2 * i], values[2 * i + 1]);
    }
    if constexpr (kVector) *reinterpret_cast<Run*>(first) = run;
  }

  SATEEN_INLINE float operator[](int i) const {
    if constexpr (!kPaired) return to_float<kType>(words[i]);
    const float2 pair = unpack_pair<kType>(words[i / 2]);
    return i % 2 == 0 ? pair.x : pair.y;
  }
};

}  // namespace sateen::kernels
