// The queue of shared-memory stages between a producer and the warps that multiply.
#pragma once

#include "cuda/kernels/common/hopper.cuh"

namespace sateen::kernels {

/// Each thread keeps its own place in the queue. With multicast, a stage is refilled only when
/// the readers in all kBlocks blocks of the cluster have released it.
/// kLanes of each reading warp release a stage. With kRewrites, other warps rewrite what has
/// landed.
template <int kStages, int kBlocks = 1, int kLanes = 1, bool kRewrites = false>
class Pipeline {
 public:
  static constexpr int kBytes = (kRewrites ? 3 : 2) * kStages * 8;

  SATEEN_INLINE explicit Pipeline(u32 barriers) : barriers_(barriers) {}

  /// For one warp, which then publishes the barriers. If its lanes took a barrier each, they would
  /// still go one at a time, with a fence for each.
  SATEEN_INLINE void init(int writers, int reading_warps) const {
    if (!elect_one()) return;
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      full(stage).init(writers);
      empty(stage).init(reading_warps * kLanes * kBlocks);
      if constexpr (kRewrites) landed(stage).init(1);
    }
  }

  SATEEN_INLINE int stage() const { return stage_; }

  SATEEN_INLINE void advance() {
    if (++stage_ == kStages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }
  SATEEN_INLINE void skip(u32 steps) {
    steps += stage_;
    parity_ ^= steps / kStages & 1;
    stage_ = steps % kStages;
  }

  SATEEN_INLINE void wait_until_free() const { empty(stage_).wait(parity_ ^ 1); }
  SATEEN_INLINE Barrier full() const { return full(stage_); }
  SATEEN_INLINE void wait_until_full() const { full(stage_).wait(parity_); }

  /// Counts the bytes of a. Where a is rewritten in the stage, that comes before the stage is full.
  SATEEN_INLINE Barrier landed() const { return kRewrites ? landed(stage_) : full(); }

  /// For every lane of a reading warp.
  SATEEN_INLINE void release(int stage, bool when = true) const {
    if constexpr (kBlocks == 1) {
      if (when && lane_index() < kLanes) empty(stage).arrive();
    } else if constexpr (kLanes == 1) {
      if (when && lane_index() < kBlocks) empty(stage).arrive_in_block(lane_index());
    } else {
      for (int block = 0; block < kBlocks; ++block) empty(stage).arrive_in_block(block, when);
    }
  }

  SATEEN_INLINE Barrier full(int stage) const { return {barriers_ + 8 * stage}; }
  SATEEN_INLINE Barrier landed(int stage) const { return {barriers_ + 8 * (2 * kStages + stage)}; }

 private:
  SATEEN_INLINE Barrier empty(int stage) const { return {barriers_ + 8 * (kStages + stage)}; }

  u32 barriers_;
  int stage_ = 0;
  u32 parity_ = 0;
};

}  // namespace sateen::kernels
