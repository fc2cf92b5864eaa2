// A warp's two products from padded tiles: scores += q @ k.T, and sums += weights @ v. Both kinds
// keep the tensor cores' layout, so that they share the softmax and the epilogue.
#pragma once

#include "cuda/kernels/attention/softmax.cuh"
#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/common/ptx.cuh"

namespace sateen::kernels {

/// By mma.sync, for the 16-bit types.
template <class Config>
struct TensorCoreProducts {
  static constexpr Type kHeld = Config::kInput;

  template <int kPitch>
  static SATEEN_INLINE void add_scores(Scores<Config>& scores, u32 q, u32 k) {
    const int lane = lane_index();
    q += lane % 16 * kPitch + lane / 16 * 16;
    k += (lane / 16 * 8 + lane % 8) * kPitch + lane / 8 % 2 * 16;
#pragma unroll
    for (int column = 0; column < Config::kDepth; column += 16) {
      u32 a[4];
      load_matrices(a, q + 2 * column);
#pragma unroll
      for (int key = 0; key < Config::kKeys; key += 16) {
        u32 b[4];
        load_matrices(b, k + key * kPitch + 2 * column);
        mma<kHeld>(scores + key / 2, a, b);
        mma<kHeld>(scores + key / 2 + 4, a, b + 2);
      }
    }
  }

  template <int kPitch>
  static SATEEN_INLINE void add_sums(float* sums, const Scores<Config>& weights, u32 v) {
    v += lane_index() % 16 * kPitch + lane_index() / 16 * 16;
#pragma unroll
    for (int key = 0; key < Config::kKeys; key += 16) {
      u32 a[4];
      pack_weights<kHeld>(a, weights + key / 2);
#pragma unroll
      for (int column = 0; column < Config::kWarpColumns; column += 16) {
        u32 b[4];
        load_matrices_transposed(b, v + key * kPitch + 2 * column);
        mma<kHeld>(sums + column / 2, a, b);
        mma<kHeld>(sums + column / 2 + 4, a, b + 2);
      }
    }
  }
};

/// By FMA in float32, for any type on any card.
template <class Config>
struct FmaProducts {
  static constexpr Type kHeld = Type::float32;

  template <int kPitch>
  static SATEEN_INLINE void add_scores(Scores<Config>& scores, u32 q, u32 k) {
    q += lane_index() / 4 * kPitch;
    k += lane_index() % 4 * 2 * kPitch;
#pragma unroll 2
    for (int offset = 0; offset < 4 * Config::kDepth; offset += 16) {
      const uint4 a[2] = {load_shared_vector(q + offset),
                          load_shared_vector(q + offset + 8 * kPitch)};
#pragma unroll
      for (int i = 0; i < Config::kKeys / 4; ++i) {
        const uint4 b = load_shared_vector(k + offset + (i / 2 * 8 + i % 2) * kPitch);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          float& score = scores[i / 2 * 4 + 2 * half + i % 2];
          add_product(score, a[half].x, b.x);
          add_product(score, a[half].y, b.y);
          add_product(score, a[half].z, b.z);
          add_product(score, a[half].w, b.w);
        }
      }
    }
  }

  /// The four lanes of a row hand their weights round in turn.
  template <int kPitch>
  static SATEEN_INLINE void add_sums(float* sums, const Scores<Config>& weights, u32 v) {
    v += lane_index() % 4 * 8;
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner, v += 2 * kPitch) {
#pragma unroll
      for (int i = 0; i < Config::kKeys / 4; ++i) {
        const auto weight = [&](int half) {
          return __shfl_sync(~0u, __float_as_uint(weights[i / 2 * 4 + 2 * half + i % 2]), owner, 4);
        };
        const u32 a[2] = {weight(0), weight(1)};
#pragma unroll
        for (int column = 0; column < Config::kWarpColumns; column += 8) {
          u32 b[2];
          load_shared_pair(b, v + (i / 2 * 8 + i % 2) * kPitch + 4 * column);
#pragma unroll
          for (int j = 0; j < 4; ++j) add_product(sums[column / 2 + j], a[j / 2], b[j % 2]);
        }
      }
    }
  }

 private:
  static SATEEN_INLINE void add_product(float& sum, u32 a, u32 b) {
    sum = fmaf(__uint_as_float(a), __uint_as_float(b), sum);
  }
};

}  // namespace sateen::kernels
