// Both products of a narrow MLP with 2:4 weights, whose hidden layer never leaves shared memory.
//
// A tile of x stays in shared memory, and each warpgroup sums its own features of the result. In a
// round, each makes one block of the hidden layer (up). It then multiplies by all the blocks of the
// round before (down), and between those instructions activates and stores its new one.
//
// The last warpgroup only loads: one thread for each of the others' weights, and one for x. Blocks
// are persistent, except that a cluster which divides the hidden features takes one tile.
#pragma once

#include "cuda/kernels/mlp/split_result.cuh"
#include "cuda/kernels/mlp/weight_queue.cuh"
#include "cuda/kernels/mlp/whole_result.cuh"

namespace sateen::kernels {

template <class Config>
class MlpKernel {
  using Layout = MlpLayout<Config>;
  using Activation = FeatureEpilogue<typename Config::Hidden>;
  using Sums = Accumulators<Config>;
  using HiddenSums = float[Layout::kTokens / 2];

  static constexpr bool kSplit = Config::kSplits > 1;
  using Result = typename Choose<kSplit, SplitResult<Config>, WholeResult<Config>>::Result;
  static_assert(Layout::kResult + Result::kBytes == Config::kSharedBytes);

  static constexpr int kGroups = Layout::kGroups;
  static constexpr int kInputWarp = Layout::kWarps + 3;
  static_assert(kGroups == 2 || kGroups == 3);

 public:
  using Maps = MlpMaps;

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps& maps) {
    MlpKernel(args, maps).run();
  }

 private:
  SATEEN_INLINE MlpKernel(const Arguments<Config>& args, const Maps& maps)
      : args_(args),
        maps_(maps),
        shared_(shared_address(shared_memory())),
        warp_(warp_index()),
        group_(warp_ < Layout::kWarps ? warp_ / 4 : warp_ - Layout::kWarps),
        first_block_(kSplit ? cluster_rank() * Layout::kRounds * kGroups : 0),
        weights_(args, shared_, group_),
        result_(args, maps, shared_, warp_) {}

  SATEEN_INLINE void run() {
    const bool loads = warp_ >= Layout::kWarps;
    if (loads) init();
    __syncthreads();

    // Large accumulators take the registers that the loading warpgroup does not need.
    if (loads) {
      if constexpr (!kSplit) shrink_registers<kGroups == 3 ? 32 : 40>();
      if (group_ < kGroups) {
        // The weights are constant, so they need not wait for the predecessor.
        if (elect_one()) for_each_tile([&](int, u32) { weights_.load_tile(first_block_); });
      } else if (warp_ == kInputWarp) {
        if (elect_one()) load_inputs();
      }
      __syncwarp();
      if constexpr (kSplit) cluster_sync();  // That of SplitSum::add.
    } else {
      if constexpr (!kSplit) grow_registers<kGroups == 3 ? 160 : 232>();
      wait_for_predecessor();
      for_each_tile([&](int token, u32 parity) { multiply(token, parity); });
    }
  }

  SATEEN_INLINE void init() const {
    if (group_ < kGroups) weights_.init();
    if (warp_ == kInputWarp) {
      if (elect_one()) {
        prefetch_map(maps_.x);
        hidden_full().init(Layout::kWarps);
#pragma unroll
        for (int block = 0; block < Config::kInputBlocks; ++block) input_full(block).init(1);
      }
      __syncwarp();
      result_.init();
    }
    publish_barriers();
    fence_async_proxy();
  }

  /// Calls body(the tile's first token, the parity of the tiles before it).
  SATEEN_INLINE void for_each_tile(auto body) const {
    if constexpr (kSplit) {
      body(blockIdx.x / Config::kSplits * Layout::kTokens, 0);
    } else {
      u32 parity = 0;
#pragma unroll 1
      for (int tile = blockIdx.x; tile < int(args_.tiles); tile += gridDim.x, parity ^= 1) {
        body(in_order(args_, tile, int(args_.tiles)) * Layout::kTokens, parity);
      }
    }
  }

  SATEEN_INLINE void load_inputs() const {
    wait_for_predecessor();
    for_each_tile([&](int token, u32 parity) {
      result_.load_tile(token, parity, [&] {
        for (int block = 0; block < Config::kInputBlocks; ++block) {
          input_full(block).arrive_expecting(Layout::kBlockBytes);
          tma_load(shared_ + block * Layout::kBlockBytes, maps_.x, Box{64 * block, token, 0},
                   input_full(block));
        }
        return input_full(Config::kInputBlocks - 1);
      });
    });
  }

  SATEEN_INLINE void multiply(int token, u32 parity) {
    // The rounds take the two hidden buffers and the barrier's two phases in turn, across tiles.
    const u32 first_turn = Layout::kRounds % 2 * parity;
    result_.begin(token, parity);
    first_round(first_turn, parity);
    Sums sums = {};
    for (auto& fragment : sums) pin(fragment);
#pragma unroll 1
    for (int round = 1; round < Layout::kRounds; ++round)
      next_round(sums, round, first_turn + round);
    last_product(sums, first_turn + Layout::kRounds - 1);
    result_.end(sums);
  }

  /// It follows x's blocks as they land, and has no down product to hide its activation.
  SATEEN_INLINE void first_round(u32 turn, u32 parity) {
    HiddenSums hidden;
    declare(hidden);
    fetch_vectors(0);
    static_for<Layout::kUpSteps>([&](auto step) {
      for (int i = 0; i < Config::kStageCells; ++i)
        input_full(step * Config::kStageCells + i).wait(parity);
      weights_.template up<step>(hidden, shared_);
    });
    weights_.drain_up();
    result_.release_x(Layout::kRounds == 1);
    activate<0, Layout::kPieces>(hidden, turn);
    publish_hidden();
  }

  SATEEN_INLINE void next_round(Sums& sums, int round, u32 turn) {
    constexpr int kSteps = Layout::kDownSteps;
    HiddenSums hidden;
    declare(hidden);
    fetch_vectors(round);
    static_for<Layout::kUpSteps>([&](auto step) { weights_.template up<step>(hidden, shared_); });
    const u32 blocks = wait_for_hidden(turn - 1);
    static_for<kSteps>([&](auto step) {
      weights_.template down<step, true>(sums, blocks);
      if constexpr (step == 0) result_.release_x(round == Layout::kRounds - 1);
      activate<Layout::kPieces * step / kSteps, Layout::kPieces*(step + 1) / kSteps>(hidden, turn);
    });
    weights_.drain_down();
    for (auto& fragment : sums) pin(fragment);
    publish_hidden();
  }

  /// Each fragment is finished while the tensor cores work on the next.
  SATEEN_INLINE void last_product(Sums& sums, u32 turn) {
    const auto finish_those_of = [&](auto step) {
      static_for<Config::kFragments>([&](auto f) {
        constexpr int kLastStep = ((f + 1) * kGroups - 1) / Config::kStageCells;
        if constexpr (kLastStep == decltype(step)::value) result_.template finish_fragment<f>(sums);
      });
    };
    result_.fetch_vectors();
    const u32 blocks = wait_for_hidden(turn);
    static_for<Layout::kDownSteps>([&](auto step) {
      weights_.template down<step, (step > 0)>(sums, blocks);
      finish_those_of(Constant<step - 1>{});
    });
    weights_.drain_down();
    finish_those_of(Constant<Layout::kDownSteps - 1>{});
  }

  SATEEN_INLINE void fetch_vectors(int round) {
    const int block = first_block_ + round * kGroups + group_;
    activation_.fetch(args_.hidden_vectors, 64 * block + warp_ % 4 * 16);
  }

  /// Some pieces of this warp's share of the hidden layer.
  template <int kFirst, int kEnd>
  SATEEN_INLINE void activate(const HiddenSums& hidden, u32 turn) {
    const u32 block = hidden_blocks(turn) + group_ * Layout::kBlockBytes;
#pragma unroll
    for (int i = kFirst; i < kEnd; ++i) {
      Block values;
      activation_.apply(values, hidden + 8 * i, args_.hidden_scalars);
      Layout::piece(block, i).template store<Config::kInput, true>(warp_ % 4 * 16, values);
    }
  }

  /// This warp has also drained its down product, so the same barrier frees the other buffer.
  SATEEN_INLINE void publish_hidden() const {
    fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0) hidden_full().arrive();
  }
  SATEEN_INLINE u32 wait_for_hidden(u32 turn) const {
    hidden_full().wait(turn % 2);
    return hidden_blocks(turn);
  }

  SATEEN_INLINE u32 hidden_blocks(u32 turn) const {
    return shared_ + Layout::kHidden + turn % 2 * kGroups * Layout::kBlockBytes;
  }
  SATEEN_INLINE Barrier hidden_full() const { return {shared_ + Layout::kHiddenFull}; }
  SATEEN_INLINE Barrier input_full(int block) const {
    return {shared_ + Layout::kInputFull + 8 * block};
  }

  const Arguments<Config>& args_;
  const Maps& maps_;
  const u32 shared_;
  const int warp_;
  /// For a loading warp, the warpgroup that it serves.
  const int group_;
  /// Of the hidden layer.
  const int first_block_;
  WeightQueue<Config> weights_;
  Result result_;
  Activation activation_;
};

}  // namespace sateen::kernels
