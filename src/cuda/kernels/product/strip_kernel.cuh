// A weight, of 16 bits or quantised, against a few tokens at the memory's rate.
//
// A block takes a strip of 16 rows of each part, and its warps take the strip's steps in turn. Each
// has a queue of its own, so they meet only to add up their sums. A constant weight fills the
// queues while the predecessor still runs. wgmma would take as long for one token as for 32.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/product/plain_strip.cuh"
#include "cuda/kernels/product/strip_tokens.cuh"
#include "cuda/kernels/product/units.cuh"
#include "cuda/kernels/product/warp_sum.cuh"
#include "cuda/kernels/quant/code_strip.cuh"

namespace sateen::kernels {

template <class Config>
class StripKernel {
  using Strip = typename Choose<Config::kCodesA, CodeStrip<Config>, PlainStrip<Config>>::Result;
  using Tokens =
      typename Choose<Config::kNormalizes, NormalizedTokens<Config>, QueuedTokens<Config>>::Result;
  static constexpr int kParts = Config::kParts;
  static constexpr int kStages = Config::kStages;
  static constexpr StripQueue kQueue = {Strip::kBytes, kParts,
                                        Config::kNormalizes ? 0 : Config::kTokens};
  static constexpr int kStageBytes = kQueue.stage_bytes();
  static constexpr int kTokensOffset = kParts * Strip::kBytes;

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    constexpr StripQueue kShared = kQueue;
    const auto at = locate_unit<kSlabRows, Config::kTokens>(args, blockIdx.x);
    const int steps = (u32(args.k) + StripQueue::kStep - 1) / StripQueue::kStep;
    const int warp = warp_index(), warps = args.splits;
    const u32 queue = shared_address(shared_memory()) + warp * kStages * kStageBytes;
    const Strip strip(args, at.row);
    Tokens tokens(args, at, steps);
    const auto copy_weight = [&](u32 stage, int step) {
#pragma unroll
      for (int part = 0; part < kParts && step < steps; ++part)
        strip.copy(stage + part * Strip::kBytes, part, step);
    };
    const auto copy_tokens = [&](u32 stage, int step) {
      tokens.copy(stage + kTokensOffset, step);
      commit_copies();
    };

    if (!args.constant_weight) wait_for_predecessor();
#pragma unroll
    for (int i = 0; i < kStages; ++i) copy_weight(queue + i * kStageBytes, warp + i * warps);
    wait_for_predecessor();
#pragma unroll
    for (int i = 0; i < kStages; ++i) copy_tokens(queue + i * kStageBytes, warp + i * warps);
    Finisher<Config, 16> epilogue(args, 0);
    if (warp == 0) epilogue.begin(at, Config::kTokens);
    tokens.prepare(shared_memory() + kShared.end(warps, kStages), warp);

    // Of each part's 16 columns, the first eight are tokens. The others hold a second chain of
    // sums.
    Accumulators<Config> sums = {};
    int stage = 0;
#pragma unroll 1
    for (int step = warp; step < steps; step += warps) {
      const u32 own = queue + stage * kStageBytes;
      wait_for_copies<kStages - 1>();
      __syncwarp();
      u32 b[4][4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        load_matrices(b[i], tokens.address(own + kTokensOffset, step) + 64 * i);
#pragma unroll
      for (int part = 0; part < kParts; ++part)
        Strip::multiply(sums[0] + 8 * part, own + part * Strip::kBytes, b);
      __syncwarp();
      copy_weight(own, step + kStages * warps);
      copy_tokens(own, step + kStages * warps);
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }

    float totals[kParts][4];
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i)
      totals[i / 4][i % 4] = sums[0][i / 4 * 8 + i % 4] + sums[0][i / 4 * 8 + i % 4 + 4];
    add_warps(totals, reinterpret_cast<float4*>(shared_memory() + kShared.sums(warps, kStages)),
              warp, warps);
    if (warp > 0) return;
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i) sums[0][i / 4 * 8 + i % 4] = totals[i / 4][i % 4];
    epilogue.finish(sums);
  }
};

}  // namespace sateen::kernels
