// Turns codes in shared memory into the 16-bit fragments that the tensor cores take as a.
//
// Two integer codes at a time are masked into the mantissas of a constant, which is then
// subtracted, so that no conversion instruction is needed. That is exact; a group's scale costs one
// rounding of its own and one of the product.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/quant/code_layout.h"

namespace sateen::kernels {

template <class Config>
constexpr CodeLayout kLayoutOf = {Config::kCodeBits, Config::kTwoOfFour, Config::kInMatrices,
                                  Config::kGroup, Config::kZeroPoints};

/// For one strip of 16 rows. With kThreads of 32, shared memory has only that quarter of the cell.
template <class Config, int kThreads = 128>
class FragmentDecoder {
  static constexpr CodeLayout kLayout = kLayoutOf<Config>;
  static constexpr Code kCode = Code(Config::kCode);
  static constexpr Type kType = Config::kInput;
  static constexpr bool kBrain = kType == Type::bfloat16;
  /// The constant whose last place is 1, twice, and its value.
  static constexpr u32 kCarrier = kBrain ? 0x43004300 : 0x64006400;
  static constexpr float kCarried = kBrain ? 128 : 1024;
  static constexpr u32 kOne = kBrain ? 0x3f803f80 : 0x3c003c00;
  /// The magnitude of the lowest integer code, and what `widened` adds to each.
  static constexpr float kRange = kCode == Code::int4 ? 8 : 128;
  static constexpr float kExcess = kCode == Code::int8 && kBrain ? 0 : kCarried + kRange;
  /// What `widened` divides an FP8 code by.
  static constexpr float kDivisor = kCode != Code::fp8 ? 1 : kBrain ? 0x1p120f : 0x1p8f;

 public:
  /// Fragments in half a cell.
  static constexpr int kSlices = kLayout.kept() / 16;

  /// `half` and `scales` are addresses, and `thread` counts among those. `read_scales` is
  /// false if they are those of the last call.
  SATEEN_INLINE void decode(u32 (&fragments)[kSlices][4], u32 half, u32 scales, int first_column,
                            u32 thread, bool read_scales = true) {
    constexpr int kWords = kLayout.code_bytes() / 512;
    constexpr int kSliceColumns = CodeLayout::kHalfColumns / kSlices;
    u32 words[kWords];
    if constexpr (kWords == 2) load_shared_pair(words, half + 8 * thread);
#pragma unroll
    for (int i = 0; i + 4 <= kWords; i += 4) {
      const uint4 four = load_shared_vector(half + 4 * kThreads * i + 16 * thread);
      words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
    }
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      if constexpr (kLayout.group > 0) {
        const int column = slice * kSliceColumns;
        if (column % kLayout.group == 0 && read_scales) {
          load_group(scales +
                     (first_column + column) / kLayout.group *
                         (kLayout.group_bytes() * kThreads / 128) +
                     thread / 4 * (kLayout.group_bytes() / 32));
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int bit = (4 * slice + i) * kLayout.bits;
        fragments[slice][i] = finished(widened(words[bit / 16], bit % 16), i % 2);
      }
    }
  }

  static SATEEN_INLINE u32 positions(u32 half, u32 thread) {
    return load_shared_word(half + kLayout.code_bytes() * kThreads / 128 + 4 * thread);
  }

 private:
  /// (word & mask) ^ constant, which the compiler would split for having two constants.
  static SATEEN_INLINE u32 masked(u32 word, u32 mask, u32 constant) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(constant));
    return word;
  }
  static SATEEN_INLINE u32 multiply_add(u32 a, u32 b, u32 c) {
    if constexpr (kBrain) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    if constexpr (!kBrain) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
  }
  static SATEEN_INLINE u32 twice(float value) { return pack_pair<kType>(value, value); }

  /// The codes at `bit` and 16 bits higher.
  static SATEEN_INLINE u32 widened(u32 word, int bit) {
    if constexpr (kCode == Code::fp8) {
      constexpr int kDown = kBrain ? 4 : 1;
      word <<= 8 - bit;
      return masked(word >> kDown, 0x7f007f00 >> kDown, word & 0x80008000);
    }
    word >>= bit;
    if constexpr (kCode == Code::int4) return masked(word, 0x000f000f, kCarrier);
    if constexpr (!kBrain) return masked(word, 0x00ff00ff, kCarrier | 0x00800080);
    // Only seven bits fit. The eighth doubles the constant that is subtracted.
    return multiply_add(masked(word, 0x007f007f, kCarrier), kOne,
                        masked(word, 0x00800080, kCarrier | 0x80008000));
  }

  SATEEN_INLINE u32 finished(u32 pair, int row) const {
    if constexpr (kLayout.zero_points) {
      return multiply_add(multiply_add(pair, kOne, whole_[row]), scale_[row], rest_[row]);
    }
    if constexpr (kCode != Code::fp8 && kExcess != 0)
      pair = multiply_add(pair, kOne, twice(-kExcess));
    if constexpr (kLayout.group > 0) return multiply_add(pair, scale_[row], 0);
    return kCode == Code::fp8 ? multiply_add(pair, twice(kDivisor), 0) : pair;
  }

  SATEEN_INLINE void load_group(u32 address) {
    u32 scales[2], zero_points[2];
    if constexpr (kLayout.zero_points) {
      const uint4 four = load_shared_vector(address);
      scales[0] = four.x, scales[1] = four.y, zero_points[0] = four.z, zero_points[1] = four.w;
    } else {
      load_shared_pair(scales, address);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float scale = __uint_as_float(scales[row]);
      scale_[row] = twice(scale * kDivisor);
      if constexpr (kLayout.zero_points) {
        // The nearest code to the zero point is subtracted exactly. Most are just that.
        const float zero_point = __uint_as_float(zero_points[row]);
        const float bounded = fminf(fmaxf(zero_point, -kRange), kRange - 1);
        const float whole = __fsub_rn(__fadd_rn(bounded, 0x1.8p23f), 0x1.8p23f);
        whole_[row] = twice(-kExcess - whole);
        rest_[row] = twice((whole - zero_point) * scale);
      }
    }
  }

  // For the thread's two rows. Only those that the weight has take registers.
  u32 scale_[2];
  u32 whole_[2];
  u32 rest_[2];
};

}  // namespace sateen::kernels
