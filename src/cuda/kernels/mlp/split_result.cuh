// The result of an MLP's tile whose hidden features a cluster has divided. It ends as a product
// with a divided k does. See whole_result.cuh for the order of the calls.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/common/wgmma.cuh"
#include "cuda/kernels/mlp/mlp_layout.cuh"
#include "cuda/kernels/product/split_sum.cuh"

namespace sateen::kernels {

template <class Config>
class SplitResult {
  using Layout = MlpLayout<Config>;
  using Epilogue = Finisher<Config, 64>;
  using Split = SplitSum<Layout::kWarps, Config::kFragments, Layout::kTokens / 2>;
  static constexpr int kStagingBytes = Layout::kWarps * Epilogue::kWarpBytes;
  // A cluster has only one tile, so its sums can pass through x, the hidden layer and the stages.
  static_assert(Split::inbox_bytes(Config::kSplits) <= Layout::kQueues);

 public:
  static constexpr int kBytes = kStagingBytes + Split::kBarrierBytes;

  SATEEN_INLINE SplitResult(const Arguments<Config>& args, const MlpMaps& /*maps*/, u32 shared,
                            int warp)
      : shared_(shared),
        feature_(warp / 4 * Config::kFragments * 64 + warp % 4 * 16),
        split_(shared + Layout::kResult + kStagingBytes, Config::kSplits, warp),
        epilogue_(args, shared + Layout::kResult + warp * Epilogue::kWarpBytes) {}

  SATEEN_INLINE void init() const { split_.init(); }
  SATEEN_INLINE void load_tile(int /*token*/, u32 /*parity*/, auto load_x) const { load_x(); }

  SATEEN_INLINE void begin(int token, u32 /*parity*/) {
    if (split_.finishes()) epilogue_.begin({feature_, token});
  }
  SATEEN_INLINE void release_x(bool /*when*/) const {}
  SATEEN_INLINE void fetch_vectors() const {}
  template <int kFragment>
  SATEEN_INLINE void finish_fragment(const Accumulators<Config>& /*sums*/) const {}

  SATEEN_INLINE void end(Accumulators<Config>& sums) {
    for (auto& fragment : sums) pin(fragment);
    split_.add(sums, shared_);
    if (split_.finishes()) epilogue_.finish(sums);
  }

 private:
  const u32 shared_;
  const int feature_;
  const Split split_;
  Epilogue epilogue_;
};

}  // namespace sateen::kernels
