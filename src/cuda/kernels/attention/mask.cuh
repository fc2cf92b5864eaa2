// Hides the keys that a row must not see, in a warp's scores for 16 rows and one block of keys.
//
// In the tensor cores' layout, score i of lane 4g + q is in row g + 8 (i / 2 % 2), and has the key
// 8 (i / 4) + 2q + i % 2.
#pragma once

#include "cuda/kernels/attention/unit.cuh"
#include "cuda/kernels/common/ptx.cuh"

namespace sateen::kernels {

template <class Config>
using Scores = float[Config::kKeys / 2];

SATEEN_INLINE float minus_infinity() { return __uint_as_float(0xff800000); }

template <class Config>
class Mask {
  static constexpr MaskKind kKind = MaskKind(Config::kMaskKind);
  static constexpr MaskAccess kAccess = MaskAccess(Config::kMaskAccess);
  static constexpr Type kType = Type(Config::kMaskType);
  /// Of a lane's two rows, how many have their own row of the mask.
  static constexpr int kMaskRows = Config::kMaskRowsAlike ? 1 : 2;

 public:
  /// `row` is the warp's first.
  SATEEN_INLINE Mask(const Arguments<Config>& args, const Unit<Config>& unit, int row)
      : args_(args), last_seen_(row + unit.length - int(args.m)) {
#pragma unroll
    for (int half = 0; half < kMaskRows; ++half) {
      const int own = min(row + lane_index() / 4 + 8 * half, int(args.m) - 1);
      rows_[half] = args.mask.entry(unit.at) + own * args.mask.row_stride;
    }
  }

  /// Also multiplies the scores by `scale`. The product is rounded: fused with the subtraction of
  /// the maximum, its rounding error would overflow the exponential of a huge score.
  SATEEN_INLINE void apply(Scores<Config>& scores, float scale, int first_key) const {
    const int key = first_key + lane_index() % 4 * 2;
#pragma unroll
    for (int group = 0; group < Config::kKeys / 8; ++group) {
      float2 pairs[kMaskRows];
      if constexpr (kKind != MaskKind::none) {
#pragma unroll
        for (int half = 0; half < kMaskRows; ++half)
          pairs[half] = load(rows_[half], key, 8 * group);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& score = scores[4 * group + i];
        const float2& pair = pairs[i / 2 % kMaskRows];
        if constexpr (kKind == MaskKind::additive) {
          score = fmaf(score, scale, i % 2 == 0 ? pair.x : pair.y);
        } else {
          score = __fmul_rn(score, scale);
        }
        if constexpr (kKind == MaskKind::boolean) {
          if ((i % 2 == 0 ? pair.x : pair.y) == 0.0f) score = minus_infinity();
        }
      }
    }
    // A boolean mask reads as false before key 0.
    if constexpr (kKind != MaskKind::boolean) hide_missing(scores, first_key, key);
    if (Config::kCausal && first_key + Config::kKeys - 1 > last_seen_) hide_later(scores, key);
  }

 private:
  /// The mask at `key + ahead` and the next key; zero before key 0.
  SATEEN_INLINE float2 load(const char* row, int key, int ahead) const {
    const i64 step = kAccess == MaskAccess::strided ? args_.mask.column_stride : size_of(kType);
    const char* const first = opaque(row + key * step) + ahead * step;
    if constexpr (kAccess != MaskAccess::pairs || kType == Type::float32) {
      return {to_float<kType>(load_bits_if<size_of(kType)>(key >= -ahead, first)),
              to_float<kType>(load_bits_if<size_of(kType)>(key >= -ahead - 1, first + step))};
    } else {
      const u32 bits = load_bits_if<2 * size_of(kType)>(key >= -ahead, first);
      if constexpr (kType != Type::boolean) return unpack_pair<kType>(bits);
      return {to_float<kType>(bits & 0xff), to_float<kType>(bits & 0xff00)};
    }
  }

  static SATEEN_INLINE void hide_missing(Scores<Config>& scores, int first_key, int key) {
    const auto hide = [&](int first, int last) {
#pragma unroll
      for (int i = first / 2; i < last / 2; ++i) {
        if (key < -(i / 4 * 8 + i % 2)) scores[i] = minus_infinity();
      }
    };
    // A whole row always has a first block, and usually fewer than 16 keys are missing from it.
    constexpr int kAlways = Config::kWholeRow ? 16 : 0;
    hide(0, kAlways);
    if (first_key < -kAlways) hide(kAlways, Config::kKeys);
  }

  SATEEN_INLINE void hide_later(Scores<Config>& scores, int key) const {
    const int seen = last_seen_ + lane_index() / 4 - key;
#pragma unroll
    for (int i = 0; i < Config::kKeys / 2; ++i) {
      if (i / 4 * 8 + i % 2 - i / 2 % 2 * 8 > seen) scores[i] = minus_infinity();
    }
  }

  const Arguments<Config>& args_;
  /// The last key that the warp's first row sees, if the attention is causal.
  int last_seen_;
  const char* rows_[kMaskRows];
};

}  // namespace sateen::kernels
