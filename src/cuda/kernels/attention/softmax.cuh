// The running softmax of a warp's 16 rows, over one block of keys after another.
#pragma once

#include "cuda/kernels/attention/mask.cuh"

namespace sateen::kernels {

/// Scores are kept as powers of 2, which saves a multiplication for each. With an additive mask
/// they stay powers of e: the lowest finite number, a common mask, would become minus infinity.
template <class Config>
struct Exponential {
  static constexpr bool kNatural = MaskKind(Config::kMaskKind) == MaskKind::additive;
  static constexpr float kLog2E = 1.4426950409f;

  static SATEEN_INLINE float scale(float given) { return kNatural ? given : given * kLog2E; }

  /// What to subtract from a row's scores, given the largest.
  static SATEEN_INLINE float offset(float largest) {
    return largest == minus_infinity() ? 0.0f : largest;
  }

  static SATEEN_INLINE float of(float difference) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;"
        : "=f"(power)
        : "f"(kNatural ? difference * kLog2E : difference));
    return power;
  }
};

/// Divides a row's sums by its total weight, which is at least 1. A row that saw no key gives
/// zeros, even where a hidden value is not finite.
class Mean {
 public:
  SATEEN_INLINE explicit Mean(float total) {
    asm volatile("rcp.approx.ftz.f32 %0, %1;" : "=f"(share_) : "f"(total));
    empty_ = total == 0.0f;
  }

  SATEEN_INLINE float of(float sum) const { return empty_ ? 0.0f : sum * share_; }

 private:
  float share_;
  bool empty_;
};

template <class Config>
class Softmax {
  using Exp = Exponential<Config>;
  /// Chains of dependent instructions for each of a lane's two rows.
  static constexpr int kChains = 2;

 public:
  /// `row` is the warp's first.
  SATEEN_INLINE Softmax(const Arguments<Config>& args, const Unit<Config>& unit, int row)
      : mask_(args, unit, row), scale_(Exp::scale(args.scale)) {}

  /// Turns a block's products into weights.
  SATEEN_INLINE void add(Scores<Config>& scores, int first_key) {
    mask_.apply(scores, scale_, first_key);
    float offsets[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto larger = [](float a, float b) { return fmaxf(a, b); };
      const float top = larger(largest_[half], over_quad(over_lane(scores, half, larger), larger));
      offsets[half] = Exp::offset(top);
      decay_[half] = Exp::of(largest_[half] - offsets[half]);
      largest_[half] = top;
    }
#pragma unroll
    for (int i = 0; i < Config::kKeys / 2; ++i) scores[i] = Exp::of(scores[i] - offsets[i / 2 % 2]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      totals_[half] = fmaf(totals_[half], decay_[half], over_lane(scores, half, plus));
    }
  }

  /// Brings the sums of the earlier blocks to the scale of the latest.
  template <int kCount>
  SATEEN_INLINE void rescale(float (&sums)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] *= decay_[i / 2 % 2];
  }

  SATEEN_INLINE float largest(int half) const { return largest_[half]; }
  /// For every lane together.
  SATEEN_INLINE float total(int half) const { return over_quad(totals_[half], plus); }

 private:
  static SATEEN_INLINE float plus(float a, float b) { return a + b; }

  static SATEEN_INLINE float over_lane(const Scores<Config>& scores, int half, auto combine) {
    float chains[kChains];
#pragma unroll
    for (int i = 0; i < Config::kKeys / 4; ++i) {
      const float score = scores[i / 2 * 4 + 2 * half + i % 2];
      chains[i % kChains] = i < kChains ? score : combine(chains[i % kChains], score);
    }
    return combine(chains[0], chains[1]);
  }

  static SATEEN_INLINE float over_quad(float value, auto combine) {
    value = combine(value, __shfl_xor_sync(~0u, value, 1));
    return combine(value, __shfl_xor_sync(~0u, value, 2));
  }

  Mask<Config> mask_;
  float scale_;
  float largest_[2] = {minus_infinity(), minus_infinity()};
  float decay_[2];
  /// Of this lane's own keys.
  float totals_[2] = {};
};

/// The weights of 16 keys, as the first operand of a tensor-core product.
template <Type kType>
SATEEN_INLINE void pack_weights(u32 (&packed)[4], const float* weights) {
#pragma unroll
  for (int i = 0; i < 4; ++i) packed[i] = pack_pair<kType>(weights[2 * i], weights[2 * i + 1]);
}

}  // namespace sateen::kernels
