// Attention for every card, type and layout. A block takes one unit, and each warp 16 of its rows.
// Values arrive while the scores are multiplied, and the next keys while the sums are.
#pragma once

#include "cuda/kernels/attention/padded_tile.cuh"
#include "cuda/kernels/attention/prologue.cuh"
#include "cuda/kernels/attention/result.cuh"
#include "cuda/kernels/attention/warp_products.cuh"

namespace sateen::kernels {

template <class Config>
class WarpAttentionKernel {
  using Products = typename Choose<Config::kTensorCores, TensorCoreProducts<Config>,
                                   FmaProducts<Config>>::Result;
  template <int kRows, int kColumns, bool kAsync>
  using Tile = PaddedTile<Config, Products::kHeld, kRows, kColumns, kAsync>;
  using QueryTile = Tile<Config::kRows, Config::kDepth, Config::kAsyncQ>;
  using KeyTile = Tile<Config::kKeys, Config::kDepth, Config::kAsyncK>;
  using ValueTile = Tile<Config::kKeys, Config::kWarpColumns, Config::kAsyncV>;
  using Result = AttentionResult<Config>;

  // Shared memory: each warp's staging, then q, k and v.
  static constexpr int kQueryOffset = Config::kRows / 16 * Result::kWarpBytes;
  static constexpr int kKeyOffset = kQueryOffset + QueryTile::kBytes;
  static constexpr int kValueOffset = kKeyOffset + KeyTile::kBytes;
  static_assert(kValueOffset + ValueTile::kBytes == Config::kSharedBytes);

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const u32 shared = shared_address(shared_memory());
    const int warp = warp_index();
    if constexpr (Config::kPrologue) {
      run_prologue(args);
      __syncthreads();
    }
    wait_for_predecessor();
    const Unit<Config> unit(args, blockIdx.x);
    const int row = unit.at.row + 16 * warp;
    const auto load_keys = [&](int key) {
      KeyTile::load(shared + kKeyOffset, args.k, unit.at, key, unit.length, args.depth);
    };
    QueryTile::load(shared + kQueryOffset, args.q, unit.at, unit.at.row, args.m, args.depth);
    load_keys(unit.first_key);

    Softmax<Config> softmax(args, unit, row);
    Accumulators<Config> sums = {};
#pragma unroll 1
    for (int left = unit.blocks, key = unit.first_key; left > 0; --left, key += Config::kKeys) {
      await_tiles();
      ValueTile::load(shared + kValueOffset, args.v, unit.at, key, unit.length, args.n);
      Scores<Config> scores = {};
      Products::template add_scores<KeyTile::kPitch>(
          scores, shared + kQueryOffset + 16 * warp * QueryTile::kPitch, shared + kKeyOffset);
      softmax.add(scores, key);
      softmax.rescale(sums[0]);

      await_tiles();
      if (left > 1) load_keys(key + Config::kKeys);
      Products::template add_sums<ValueTile::kPitch>(sums[0], scores, shared + kValueOffset);
    }

    Result result(args, shared + warp * Result::kWarpBytes);
    result.begin(unit, row);
    result.finish(unit, row, sums, softmax);
  }

 private:
  /// Afterwards, every warp has also finished with the tile that is loaded next.
  static SATEEN_INLINE void await_tiles() {
    if constexpr (Config::kAsyncQ || Config::kAsyncK || Config::kAsyncV) wait_for_all_copies();
    __syncthreads();
  }
};

}  // namespace sateen::kernels
