// The Hopper kernel: persistent, with a warp for each operand that feeds a queue by TMA (four, to
// gather) and warpgroups that multiply from it. To widen a matrix, more warps stand between the
// two.
//
// Cooperating warpgroups split each tile's rows, which gives the largest tile and so the fewest
// bytes per product. In ping-pong, two warpgroups take whole tiles in turn, so that one's epilogue
// runs while the other has the tensor cores. A cluster either shares an operand by multicast or
// divides one tile's k.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/common/pipeline.cuh"
#include "cuda/kernels/conv/halved_patch_stage.cuh"
#include "cuda/kernels/product/dense_stage.cuh"
#include "cuda/kernels/product/split_sum.cuh"
#include "cuda/kernels/product/units.cuh"
#include "cuda/kernels/sparse/widened_stage.cuh"

namespace sateen::kernels {

template <class Config>
constexpr int kTileRowsOf = (Config::kPingPong ? 1 : Config::kWarpgroups) * 64 * Config::kFragments;

template <class Config, int kRows>
using ConvStage = typename Choose<Config::kHalved, HalvedPatchStage<Config, kRows>,
                                  PatchStage<Config, kRows>>::Result;

template <class Config, int kRows = kTileRowsOf<Config>>
using FloatStage =
    typename Choose<Config::kSparseA,
                    typename Choose<(Config::kWidenedM > 0), WidenedStage<Config, kRows>,
                                    SparseStage<Config, kRows>>::Result,
                    typename Choose<Config::kConv, ConvStage<Config, kRows>,
                                    DenseStage<Config, kRows>>::Result>::Result;

template <class Config, class Stage = FloatStage<Config>>
class WgmmaKernel {
  static constexpr int kGroups = Config::kWarpgroups;
  static constexpr int kGroupsPerTile = Config::kPingPong ? 1 : kGroups;
  static constexpr int kGroupRows = 64 * Config::kFragments;
  static constexpr int kTileRows = kTileRowsOf<Config>;
  static constexpr int kTileColumns = Config::kWarpColumns;
  static constexpr int kSharers = Config::kClusterRows * Config::kClusterColumns;
  static constexpr bool kWidens = Config::kWidenedM > 0;
  static constexpr bool kTwoProducers = Config::kProducers == 2;

  // If only wgmma reads a stage, one lane can release it for its warp. If the lanes do too, all of
  // them arrive, which costs nothing that can be measured and lets racecheck see the order.
  using Queue = Pipeline<Config::kStages, kSharers, Stage::kLanesRead ? 32 : 1, kWidens>;
  using Epilogue = Finisher<Config, 64>;
  using Sums = Accumulators<Config>;
  using Split = SplitSum<4 * kGroups, Config::kFragments, Config::kParts * kTileColumns / 2>;

  // Shared memory: the stages, each warp's staging, the barriers.
  static constexpr int kStageBytes = Stage::kBytes;
  static constexpr int kStagingOffset = Config::kStages * kStageBytes;
  static constexpr int kBarrierOffset = kStagingOffset + 4 * kGroups * Epilogue::kWarpBytes;
  static constexpr int kSplitOffset = kBarrierOffset + Queue::kBytes;
  static_assert(kSplitOffset + Split::kBarrierBytes == Config::kSharedBytes);
  // A cluster that divides k has only one tile, so its sums can pass through the stages.
  static_assert(!Config::kSplitK || (kSharers == 1 && !Config::kPingPong &&
                                     Split::inbox_bytes(2, 3, 4, 8) <= kStagingOffset));

  /// The first of two named barriers; 0 is __syncthreads.
  static constexpr int kTurnBarrier = 1;

 public:
  struct Maps {
    OperandMaps factors[2];
    TensorMap outputs[Config::kOutputs];
  };

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps& maps) {
    WgmmaKernel(args, maps).run();
  }

 private:
  SATEEN_INLINE WgmmaKernel(const Arguments<Config>& args, const Maps& maps)
      : args_(args),
        maps_(maps),
        // Without the shuffle, the assembler reads the block's rank again for every load.
        shared_(__shfl_sync(~0u, shared_address(shared_memory()), 0)),
        queue_(shared_ + kBarrierOffset),
        warp_(warp_index()),
        splits_(Config::kSplitK ? args.splits : 1),
        split_(shared_ + kSplitOffset, splits_, warp_),
        first_unit_(blockIdx.x / (kSharers * splits_)),
        unit_stride_(gridDim.x / (kSharers * splits_)) {
    const u32 all_steps = Stage::steps(args);
    const u32 split = Config::kSplitK ? cluster_rank() : 0;
    first_step_ = all_steps * split / splits_;
    steps_ = all_steps * (split + 1) / splits_ - first_step_;
  }

  SATEEN_INLINE void run() {
    if (warp_ == 0 &&
        lane_index() >= (Config::kGathers                      ? 4
                         : Config::kSparseA || Config::kCodesA ? 2
                                                               : 0) &&
        lane_index() < 4 + (Config::kPorts[0].access == Access::staged_tma)) {
      prefetch_map(reinterpret_cast<const TensorMap*>(&maps_)[lane_index()]);
    }
    if (warp_ == 4 * kGroups) {
      queue_.init(Stage::kWriters + (kTwoProducers ? 1 : 0), 4 * kGroupsPerTile);
      if constexpr (Config::kSplitK) split_.init();
      publish_barriers();
      fence_async_proxy();
    }
    __syncthreads();
    if constexpr (kSharers > 1) cluster_sync();

    // Large accumulators take the registers that the producer's warpgroup does not need. At the
    // end, a block's barriers must outlive its neighbour's arrivals on them.
    if (warp_ >= 4 * kGroups) {
      if constexpr (Config::kRebalance) shrink_registers<kWidens ? 64 : 40>();
      if (Config::kGathers || (warp_ == 4 * kGroups && elect_one()))
        produce<true, !kTwoProducers>();
      if (kTwoProducers && warp_ == 4 * kGroups + 1 && elect_one()) produce<false, true>();
      if constexpr (kWidens) widen(warp_ - 4 * kGroups - 1);
      __syncwarp();
      if (kSharers > 1 || splits_ > 1) cluster_sync();
    } else {
      if constexpr (Config::kRebalance) grow_registers<kWidens ? 216 : 232>();
      consume();
      if constexpr (kSharers > 1) cluster_sync();
    }
  }

  SATEEN_INLINE Position<Config> locate(int unit) const {
    auto tile =
        locate_unit<kTileRows * Config::kClusterRows, kTileColumns * Config::kClusterColumns>(args_,
                                                                                              unit);
    if constexpr (Config::kClusterRows > 1) tile.row += cluster_rank() * kTileRows;
    if constexpr (Config::kClusterColumns > 1) tile.column += cluster_rank() * kTileColumns;
    return tile;
  }

  /// Loads the weight, the activations, or both.
  template <bool kWeight, bool kActivations>
  SATEEN_INLINE void produce() {
    // Leaders announce each stage's bytes and load the weight; all that gather load b.
    constexpr bool kWeightIsA = Config::kSwapped || Config::kGathers || kWidens;
    const bool leads = warp_ - 4 * kGroups < Stage::kLeaders;
    for (int unit = first_unit_; unit < int(args_.units); unit += unit_stride_) {
      Stage stage(args_, maps_.factors, locate(unit), first_step_);
      const auto load = [&](bool is_a, const Queue& queue, int step) {
        const u32 to = shared_ + queue.stage() * kStageBytes;
        if (is_a) stage.load_a(to, first_step_ + step, queue.landed());
        if (!is_a) stage.load_b(to, first_step_ + step, queue.full());
      };
      const auto open = [&](const Queue& queue, int step) {
        if (Config::kGathers && !(leads && elect_one())) return;
        queue.full().arrive_expecting(stage.bytes());
        load(kWeightIsA, queue, step);
      };

      // A constant weight fills the queue while the predecessor is still writing the activations.
      int early_steps = 0;
      if (unit == first_unit_) {
        if (kWeight && args_.constant_weight) early_steps = min(steps_, Config::kStages);
        Queue ahead = queue_;
#pragma unroll 1
        for (int step = 0; step < early_steps; ++step, ahead.advance()) open(ahead, step);
        wait_for_predecessor();
      }
#pragma unroll 1
      for (int step = 0; step < early_steps; ++step, queue_.advance()) {
        if constexpr (kActivations) load(!kWeightIsA, queue_, step);
      }
#pragma unroll 1
      for (int step = early_steps; step < steps_; ++step, queue_.advance()) {
        queue_.wait_until_free();
        if constexpr (kWeight) open(queue_, step);
        if constexpr (kActivations) load(!kWeightIsA, queue_, step);
        // A tile past the edge loads nothing, and the queue must still not lap this warp.
        if constexpr (!kWeight) queue_.full().arrive();
      }
    }
    // A thread that has ended would never make its arrivals.
    if constexpr (Config::kGathers) wait_for_all_copies();
  }

  /// For the warps beside the producer. Each has its own cells of the stages, and so sees every
  /// phase of the barriers that it waits on.
  SATEEN_INLINE void widen(int turn) {
    constexpr u32 kWarps = Config::kThreads / 32 - 4 * kGroups - 1;
    constexpr u32 kCells = Config::kStages * Stage::kCells;
    if (turn < 0) return;
    const u32 steps = (int(args_.units) - first_unit_ + unit_stride_ - 1) / unit_stride_ * steps_;
#pragma unroll 1
    for (u32 lap = 0; lap * Config::kStages < steps; ++lap) {
#pragma unroll 1
      for (u32 cell = turn; cell < kCells; cell += kWarps) {
        const u32 stage = cell / Stage::kCells;
        const u32 step = lap * Config::kStages + stage;
        if (step >= steps) break;
        const u32 along_k = first_step_ + step % steps_;
        queue_.landed(stage).wait(lap & 1);
        Stage::widen(shared_ + stage * kStageBytes, cell % Stage::kCells, along_k);
        queue_.full(stage).arrive();
      }
    }
  }

  SATEEN_INLINE void consume() {
    const int group = warp_ / 4;
    const int group_row = Config::kPingPong ? 0 : group * kGroupRows;
    const int turn = Config::kPingPong ? group : 0;
    const bool finishes = split_.finishes();
    Epilogue epilogue(args_, shared_ + kStagingOffset + warp_ * Epilogue::kWarpBytes,
                      maps_.outputs);
    queue_.skip(turn * steps_);
    wait_for_predecessor();

    for (int unit = first_unit_ + turn * unit_stride_; unit < int(args_.units);
         unit += unit_stride_ * (Config::kPingPong ? 2 : 1)) {
      Position<Config> corner = locate(unit);
      corner.row += group_row + warp_ % 4 * 16;
      if (finishes) epilogue.begin(corner);

      Sums sums;
      if (Config::kPingPong && unit != first_unit_) named_barrier_sync(kTurnBarrier + group, 256);
      const auto pass_turn = [&] {
        if (Config::kPingPong && unit + unit_stride_ < int(args_.units))
          named_barrier_arrive(kTurnBarrier + (group ^ 1), 256);
      };
      if constexpr (Config::kCodesA) {
        Stage::multiply(sums, args_, queue_, shared_, steps_, group_row, pass_turn);
      } else {
        multiply(sums, group_row, pass_turn);
      }
      if constexpr (Config::kPingPong) queue_.skip(steps_);

      if (splits_ > 1) split_.add(sums, shared_);
      if (finishes) epilogue.finish(sums);
    }
    epilogue.drain();
  }

  /// All of a tile's steps. It calls `issued` once the tensor cores have the last of their work.
  SATEEN_INLINE void multiply(Sums& sums, int group_row, auto issued) {
    typename Stage::InFlight in_flight[Stage::kUnroll];
    int previous = 0;
    for (auto& fragment : sums) declare(fragment);
    for (auto& fragment : sums) pin(fragment);
#pragma unroll 1
    for (int step = 0; step < steps_;) {
#pragma unroll
      for (int turn = 0; turn < Stage::kUnroll && step < steps_; ++turn, ++step, queue_.advance()) {
        queue_.wait_until_full();
        Stage::multiply(sums, in_flight[turn], shared_ + queue_.stage() * kStageBytes, group_row,
                        step > 0);
        wgmma_commit();
        wgmma_wait<1>();
        in_flight[Stage::kUnroll - 1 - turn].retire(args_);
        if (step > 0) queue_.release(previous);
        previous = queue_.stage();
      }
    }
    issued();
    wgmma_wait<0>();
    for (const auto& step : in_flight) step.retire(args_);
    for (auto& fragment : sums) pin(fragment);
    queue_.release(previous);
  }

  const Arguments<Config>& args_;
  const Maps& maps_;
  const u32 shared_;
  Queue queue_;
  const int warp_;
  const u32 splits_;
  const Split split_;
  const int first_unit_;
  const int unit_stride_;
  int first_step_;
  int steps_;
};

}  // namespace sateen::kernels
