// Merges the shares of split keys, always in the same order, and applies the epilogue. A thread
// takes one element of the result.
#pragma once

#include "cuda/kernels/attention/softmax.cuh"
#include "cuda/kernels/common/element_finisher.cuh"
#include "cuda/kernels/common/ptx.cuh"

namespace sateen::kernels {

template <class Config>
struct AttentionMergeKernel {
  using Exp = Exponential<Config>;
  /// Shares whose loads are in flight together.
  static constexpr int kAtOnce = 16;

  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const u32 element = blockIdx.x * Config::kThreads + threadIdx.x;
    const u32 line = element / u32(args.n);
    const u32 entry = line / u32(args.m);
    Position<Config> at[1] = {locate_entry(args, entry)};
    at[0].row = line % u32(args.m);
    at[0].column = element % u32(args.n);
    const int shares = 1 << args.split_bits;
    const float* sums =
        args.partial_sums + i64{line} * shares * Config::kWarpColumns + at[0].column;
    const float2* weights =
        reinterpret_cast<const float2*>(args.partial_weights) + i64{line} * shares;
    wait_for_predecessor();
    if (entry >= args.entries) return;

    float largest = minus_infinity(), total = 0.0f, sum = 0.0f;
    for (int first = 0; first < shares; first += kAtOnce) {
      float2 own_weights[kAtOnce];
      float own_sums[kAtOnce];
      float top = largest;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int share = min(first + i, shares - 1);
        own_weights[i] = weights[share];
        own_sums[i] = sums[share * Config::kWarpColumns];
        top = fmaxf(top, own_weights[i].x);
      }
      const float decay = Exp::of(largest - Exp::offset(top));
      total *= decay;
      sum *= decay;
      largest = top;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float factor = Exp::of(own_weights[i].x - Exp::offset(top));
        total = first + i < shares ? fmaf(factor, own_weights[i].y, total) : total;
        sum = first + i < shares ? fmaf(factor, own_sums[i], sum) : sum;
      }
    }
    const float mean = Mean(total).of(sum);
    finish_elements<1>(
        args, at, [](const auto&, int, int) { return true; }, [&](int, int) { return &mean; });
  }
};

}  // namespace sateen::kernels
