// The result of an MLP's tile whose sums are all in one thread block.
//
// The weights' queues leave no room for a Finisher's staging. Instead a residual takes x's place
// once the last up product has read that, the result is made in place, and TMA stores whole blocks.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/mlp/feature_epilogue.cuh"
#include "cuda/kernels/mlp/mlp_layout.cuh"

namespace sateen::kernels {

/// Its barriers complete once for each tile, so `parity` is that of the block's count of tiles.
template <class Config>
class WholeResult {
  using Layout = MlpLayout<Config>;
  using Epilogue = FeatureEpilogue<Config>;
  static constexpr bool kHasResidual = Epilogue::kMatrix >= 0;
  /// The first of the warpgroups' named barriers; 0 is __syncthreads.
  static constexpr int kGroupBarrier = 1;

 public:
  static constexpr int kBytes = 3 * 8;

  SATEEN_INLINE WholeResult(const Arguments<Config>& args, const MlpMaps& maps, u32 shared,
                            int warp)
      : args_(args), maps_(maps), shared_(shared), warp_(warp) {}

  /// For one warp, which then publishes the barriers.
  SATEEN_INLINE void init() const {
    if (!elect_one()) return;
    x_read().init(Layout::kWarps);
    residual_full().init(1);
    y_stored().init(Layout::kGroups);
    if constexpr (kHasResidual) prefetch_map(maps_.residual);
    prefetch_map(maps_.y);
  }

  /// For the thread that loads x. `load_x` returns a barrier that completes when all has landed.
  SATEEN_INLINE void load_tile(int token, u32 parity, auto load_x) const {
    y_stored().wait(parity ^ 1);
    const Barrier x_full = load_x();
    if constexpr (kHasResidual) {
      x_full.wait(parity);
      prefetch_residual(token);
      x_read().wait(parity);
      residual_full().arrive_expecting(Config::kOutputBlocks * Layout::kBlockBytes);
      for (int block = 0; block < Config::kOutputBlocks; ++block) {
        tma_load(shared_ + block * Layout::kBlockBytes, maps_.residual, Box{64 * block, token, 0},
                 residual_full());
      }
    }
  }

  // The rest is for the warps that multiply, in this order.

  SATEEN_INLINE void begin(int token, u32 parity) {
    token_ = token;
    parity_ = parity;
  }

  SATEEN_INLINE void release_x(bool when) const {
    if (kHasResidual && when && lane_index() == 0) x_read().arrive();
  }

  SATEEN_INLINE void fetch_vectors() {
#pragma unroll
    for (int f = 0; f < Config::kFragments; ++f) {
      epilogues_[f].fetch(args_.ports + 1, 64 * block_of(f) + warp_ % 4 * 16, exists(f));
    }
  }

  /// Only once the whole hidden layer is made, so that no warp still reads x.
  template <int kFragment>
  SATEEN_INLINE void finish_fragment(const Accumulators<Config>& sums) {
    if constexpr (kHasResidual && kFragment == 0) residual_full().wait(parity_);
    if (!exists(kFragment)) return;
    const u32 block = shared_ + block_of(kFragment) * Layout::kBlockBytes;
    Block values[Layout::kPieces];
#pragma unroll
    for (int i = 0; i < Layout::kPieces && kHasResidual; ++i) {
      Layout::piece(block, i).template load<Config::kInput, true>(values[i], warp_ % 4 * 16);
    }
#pragma unroll
    for (int i = 0; i < Layout::kPieces; ++i) {
      epilogues_[kFragment].apply(values[i], sums[kFragment] + 8 * i, args_.scalars);
      Layout::piece(block, i).template store<Config::kInput, true>(warp_ % 4 * 16, values[i]);
    }
    fence_async_proxy();
    named_barrier_sync(kGroupBarrier + warp_ / 4, 128);
    if (stores()) {
      tma_store(maps_.y, Box{64 * block_of(kFragment), token_, 0}, block);
      commit_stores();
    }
  }

  SATEEN_INLINE void end(Accumulators<Config>& /*sums*/) const {
    if (stores()) {
      wait_for_stores<0>();
      y_stored().arrive();
    }
    __syncwarp();
  }

 private:
  SATEEN_INLINE Barrier x_read() const { return {shared_ + Layout::kResult}; }
  SATEEN_INLINE Barrier residual_full() const { return {shared_ + Layout::kResult + 8}; }
  SATEEN_INLINE Barrier y_stored() const { return {shared_ + Layout::kResult + 16}; }

  static SATEEN_INLINE bool stores() { return threadIdx.x % 128 == 0; }
  SATEEN_INLINE int block_of(int fragment) const {
    return warp_ / 4 * Config::kFragments + fragment;
  }
  SATEEN_INLINE bool exists(int fragment) const {
    return (Layout::kGroups - 1) * Config::kFragments + fragment < Config::kOutputBlocks ||
           block_of(fragment) < Config::kOutputBlocks;
  }

  /// Into L2, at 32 bytes a nanosecond, so as not to hold up the weights.
  SATEEN_INLINE void prefetch_residual(int token) const {
    constexpr int kRowBytes = 128 * Config::kOutputBlocks;
    const MatrixView& residual = args_.ports[1 + Epilogue::kMatrix];
    const int end = min(token + Layout::kTokens, int(args_.n));
#pragma unroll 1
    for (; token < end; ++token) {
      if (token % 8 == 0) __nanosleep(8 * kRowBytes / 32);
      bulk_prefetch(residual.data + token * residual.column_stride, kRowBytes);
    }
  }

  const Arguments<Config>& args_;
  const MlpMaps& maps_;
  const u32 shared_;
  const int warp_;
  int token_;
  u32 parity_;
  Epilogue epilogues_[Config::kFragments];
};

}  // namespace sateen::kernels
