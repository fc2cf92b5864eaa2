// A quantised weight against a few tokens, at the memory's rate.
//
// A block takes a strip of 16 rows of each part, and its warps take the strip's steps in turn. Each
// has a queue of its own, so they meet only to add up their sums. A queue fills with the weight
// while the predecessor still runs. wgmma would take as long for one token as for 32.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/product/units.cuh"
#include "cuda/kernels/product/warp_sum.cuh"
#include "cuda/kernels/quant/fragment_decoder.cuh"
#include "cuda/kernels/product/strip_queue.h"

namespace sateen::kernels {

template <class Config>
class StripKernel {
  using Decoder = FragmentDecoder<Config, 32>;
  static constexpr CodeLayout kLayout = kLayoutOf<Config>;
  static constexpr StripQueue kQueue = {kLayout, Config::kParts, Config::kTokens};
  static constexpr int kStages = Config::kStages;
  static constexpr int kHalfBytes = kLayout.half_bytes() / 4;
  static constexpr int kStripBytes = kLayout.cell_bytes() / 4;
  static constexpr int kTokensOffset = Config::kParts * kStripBytes;
  static constexpr int kStageBytes = kQueue.stage_bytes();

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    StripKernel(args).run();
  }

 private:
  SATEEN_INLINE explicit StripKernel(const Arguments<Config>& args)
      : args_(args),
        at_(locate_unit<kSlabRows, Config::kTokens>(args, blockIdx.x)),
        steps_((u32(args.k) + CodeLayout::kColumns - 1) / CodeLayout::kColumns),
        tokens_(min(remaining(args.n, at_.column), Config::kTokens)),
        cells_(args.a.data + u64{u32(at_.row) / CodeLayout::kRows} * steps_ * kLayout.cell_bytes()),
        x_(args.b.entry(at_) + (at_.column + lane_index() / 16) * args.b.row_stride) {}

  SATEEN_INLINE void run() const {
    const int warp = warp_index(), warps = args_.splits;
    const u32 queue = shared_address(shared_memory()) + warp * kStages * kStageBytes;
#pragma unroll
    for (int i = 0; i < kStages; ++i) copy_weight(queue + i * kStageBytes, warp + i * warps);
    wait_for_predecessor();
#pragma unroll
    for (int i = 0; i < kStages; ++i) copy_tokens(queue + i * kStageBytes, warp + i * warps);
    Finisher<Config, 16> epilogue(args_, 0);
    if (warp == 0) epilogue.begin(at_, Config::kTokens);

    // Of each part's 16 columns, the first eight are tokens. The others hold a second chain of
    // sums.
    Accumulators<Config> sums = {};
    int stage = 0;
#pragma unroll 1
    for (int step = warp; step < steps_; step += warps) {
      const u32 own = queue + stage * kStageBytes;
      wait_for_copies<kStages - 1>();
      __syncwarp();
      multiply(sums[0], own);
      __syncwarp();
      copy_weight(own, step + kStages * warps);
      copy_tokens(own, step + kStages * warps);
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }

    float totals[Config::kParts][4];
#pragma unroll
    for (int i = 0; i < 4 * Config::kParts; ++i)
      totals[i / 4][i % 4] = sums[0][i / 4 * 8 + i % 4] + sums[0][i / 4 * 8 + i % 4 + 4];
    add_warps(totals, reinterpret_cast<float4*>(shared_memory() + warps * kStages * kStageBytes),
              warp, warps);
    if (warp > 0) return;
#pragma unroll
    for (int i = 0; i < 4 * Config::kParts; ++i) sums[0][i / 4 * 8 + i % 4] = totals[i / 4][i % 4];
    epilogue.finish(sums);
  }

  /// Each array of a cell is made of four equal shares, one for each strip.
  SATEEN_INLINE void copy_weight(u32 stage, int step) const {
    if (step >= steps_) return;
    const u32 strip = u32(at_.row) / kSlabRows % 4;
#pragma unroll
    for (int part = 0; part < Config::kParts; ++part) {
      const char* const cell =
          cells_ + u64{part * (u32(args_.m) / CodeLayout::kRows) * u64(steps_) + u32(step)} *
                       kLayout.cell_bytes();
      const auto copy = [&](int first, int share, int count) {
#pragma unroll
        for (int round = 0; round < share * count; round += 512) {
          const u32 at = round + 16 * lane_index();
          if (at >= share * count) break;
          copy_async(stage + part * kStripBytes + first / 4 + at,
                     cell + first + (at / share * 4 + strip) * share + at % share, 16);
        }
      };
#pragma unroll
      for (int half = 0; half < 2 * kLayout.half_bytes(); half += kLayout.half_bytes()) {
        constexpr int kShare = 32 * kLayout.vector_bytes();
        copy(half, kShare, kLayout.code_bytes() / 4 / kShare);
        copy(half + kLayout.code_bytes(), CodeLayout::kPositionBytes / 4, kLayout.sparse);
      }
      copy(2 * kLayout.half_bytes(), kLayout.group_bytes() / 4,
           kLayout.scale_bytes() / kLayout.group_bytes());
    }
  }

  /// It ends the step's group of copies.
  SATEEN_INLINE void copy_tokens(u32 stage, int step) const {
    const int feature = step * CodeLayout::kColumns + lane_index() % 16 * 8;
    const bool inside = feature < int(args_.k);
#pragma unroll
    for (int two = 0; two < Config::kTokens; two += 2) {
      const int token = two + lane_index() / 16;
      if (step >= steps_ || token >= tokens_) continue;
      copy_async(stage + kTokensOffset + token * StripQueue::kTokenPitch + lane_index() % 16 * 16,
                 x_ + two * args_.b.row_stride + (inside ? 2 * i64{feature} : 0), inside ? 16 : 0);
    }
    commit_copies();
  }

  SATEEN_INLINE void multiply(float* sums, u32 stage) const {
    // Columns past the last token repeat it.
    const u32 tokens = stage + kTokensOffset +
                       min(lane_index() % 8, tokens_ - 1) * StripQueue::kTokenPitch +
                       lane_index() / 8 * 16;
    Decoder decoders[Config::kParts];
    static_for<2>([&](auto half) {
      u32 b[2][4];
      load_matrices(b[0], tokens + 128 * half);
      load_matrices(b[1], tokens + 128 * half + 64);
#pragma unroll
      for (int part = 0; part < Config::kParts; ++part) {
        const u32 strip = stage + part * kStripBytes;
        u32 a[Decoder::kSlices][4];
        decoders[part].decode(a, strip + half * kHalfBytes, strip + 2 * kHalfBytes,
                              half * CodeLayout::kHalfColumns, lane_index(),
                              half == 0 || kLayout.group < CodeLayout::kColumns);
        const u32 positions =
            kLayout.sparse ? Decoder::positions(strip + half * kHalfBytes, lane_index()) : 0;
        static_for<Decoder::kSlices>([&](auto slice) {
          float* const to = sums + 8 * part + slice % 2 * 4;
          if constexpr (kLayout.sparse) {
            mma_sparse<Config::kInput, slice>(to, a[slice], b[slice], positions);
          } else {
            mma<Config::kInput>(to, a[slice], b[slice / 2] + slice % 2 * 2);
          }
        });
      }
    });
  }

  const Arguments<Config>& args_;
  const Position<Config> at_;
  const int steps_;
  const int tokens_;
  const char* const cells_;
  /// The first of the tokens that this lane copies.
  const char* const x_;
};

}  // namespace sateen::kernels
