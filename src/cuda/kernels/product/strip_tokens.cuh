// How the tokens reach strip_kernel.cuh. Each half of a warp takes a token, eight features a lane.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/common/run.cuh"
#include "cuda/kernels/product/strip_queue.h"

namespace sateen::kernels {

template <class Config>
class StripTokens {
 public:
  SATEEN_INLINE StripTokens(const Arguments<Config>& args, const Position<Config>& at, int steps)
      : args_(args),
        steps_(steps),
        tokens_(min(remaining(args.n, at.column), Config::kTokens)),
        x_(args.b.entry(at) + (at.column + lane_index() / 16) * args.b.row_stride) {}

 protected:
  static SATEEN_INLINE int feature(int step) {
    return step * StripQueue::kStep + lane_index() % 16 * 8;
  }
  /// Where this lane points ldmatrix. Columns past the last token repeat it.
  SATEEN_INLINE u32 line(int pitch) const {
    return min(lane_index() % 8, tokens_ - 1) * pitch + lane_index() / 8 * 16;
  }

  const Arguments<Config>& args_;
  const int steps_;
  const int tokens_;
  /// The first of the tokens that this lane reads.
  const char* const x_;
};

/// They pass through the queue beside the weight.
template <class Config>
class QueuedTokens : public StripTokens<Config> {
 public:
  using StripTokens<Config>::StripTokens;

  SATEEN_INLINE void prepare(char*, int) {}

  SATEEN_INLINE void copy(u32 to, int step) const {
    const int feature = this->feature(step);
    const bool inside = feature < int(this->args_.k);
#pragma unroll
    for (int two = 0; two < Config::kTokens; two += 2) {
      const int token = two + lane_index() / 16;
      if (step >= this->steps_ || token >= this->tokens_) continue;
      copy_async(to + token * StripQueue::kPitch + lane_index() % 16 * 16,
                 this->x_ + two * this->args_.b.row_stride + (inside ? 2 * feature : 0),
                 inside ? 16 : 0);
    }
  }

  SATEEN_INLINE u32 address(u32 queued, int) const {
    return queued + this->line(StripQueue::kPitch);
  }
};

/// Every block normalises them for itself, which takes less time than a launch. A warp keeps the
/// features of its own steps in shared memory.
template <class Config>
class NormalizedTokens : public StripTokens<Config> {
  using Eight = Run<Config::kInput, 8, true>;
  static_assert(Config::kTokens == StripQueue::kNormalizedTokens);

 public:
  using StripTokens<Config>::StripTokens;

  /// For the whole block.
  SATEEN_INLINE void prepare(char* shared, int warp) {
    const auto& [weight, bias, epsilon] = this->args_.norm;
    const int k = this->args_.k, warps = this->args_.splits, token = lane_index() / 16;
    const int pitch = StripQueue::token_pitch(this->steps_);
    char* const kept = shared + StripQueue::kExchangeBytes + token * pitch;
    lines_ = shared_address(shared) + StripQueue::kExchangeBytes + this->line(pitch);
    const auto for_each_run = [&](auto visit) {
      const int end = token < this->tokens_ ? k : 0;
#pragma unroll 4
      for (int at = this->feature(warp); at < end; at += warps * StripQueue::kStep) visit(2 * at);
    };
    const auto mean_of = [&](int pass, float sum) {
      float* const exchange = reinterpret_cast<float*>(shared) + 32 * pass + 16 * token;
#pragma unroll
      for (int bit = 1; bit < 16; bit *= 2) sum += __shfl_xor_sync(~0u, sum, bit);
      if (lane_index() % 16 == 0) exchange[warp] = sum;
      __syncthreads();
      sum = lane_index() % 16 < warps ? exchange[lane_index() % 16] : 0.0f;
#pragma unroll
      for (int bit = 1; bit < 16; bit *= 2) sum += __shfl_xor_sync(~0u, sum, bit);
      return sum / float(k);
    };

    float sum = 0;
    for_each_run([&](int offset) {
      const Eight x = *reinterpret_cast<Eight*>(kept + offset) = Eight::load(this->x_ + offset, 0);
      if constexpr (Config::kNormWeight) prefetch_to_l1(weight + offset);
      if constexpr (Config::kNormBias) prefetch_to_l1(bias + offset);
#pragma unroll
      for (int i = 0; i < 8; ++i) sum += Config::kCentred ? x[i] : x[i] * x[i];
    });
    float mean = 0;
    if constexpr (Config::kCentred) {
      mean = mean_of(0, sum);
      sum = 0;
      for_each_run([&](int offset) {
        const Eight x = Eight::load(kept + offset, 0);
#pragma unroll
        for (int i = 0; i < 8; ++i) sum += (x[i] - mean) * (x[i] - mean);
      });
    }
    const float scale = rsqrtf(mean_of(1, sum) + epsilon);

    for_each_run([&](int offset) {
      const Eight x = Eight::load(kept + offset, 0);
      const Eight times = Config::kNormWeight ? Eight::load(weight + offset, 0) : x;
      const Eight plus = Config::kNormBias ? Eight::load(bias + offset, 0) : x;
      float y[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        y[i] = (x[i] - mean) * scale;
        if constexpr (Config::kNormRounds)
          y[i] = to_float<Config::kInput>(pack_pair<Config::kInput>(y[i], 0));
        if constexpr (Config::kNormWeight) y[i] *= times[i];
        if constexpr (Config::kNormBias) y[i] += plus[i];
      }
      Eight::store(kept + offset, 0, y);
    });
    const int last = this->feature(this->steps_ - 1);
    if (last >= k && (this->steps_ - 1) % warps == warp)
      *reinterpret_cast<Eight*>(kept + 2 * last) = {};
  }

  SATEEN_INLINE void copy(u32, int) const {}
  SATEEN_INLINE u32 address(u32, int step) const { return lines_ + 2 * StripQueue::kStep * step; }

 private:
  u32 lines_;
};

}  // namespace sateen::kernels
