// How the MLP kernel divides its work and its shared memory.
//
// A block is 64 features of a tile's tokens, in swizzled rows of 128 bytes: what TMA writes, and
// what wgmma reads as its second operand.
#pragma once

#include "cuda/kernels/common/pipeline.cuh"
#include "cuda/kernels/common/slab.cuh"
#include "cuda/kernels/mlp/mlp_job.h"
#include "cuda/kernels/sparse/sparse_layout.h"

namespace sateen::kernels {

struct MlpMaps {
  TensorMap x, residual, y;
};

template <class Config>
struct MlpLayout {
  static constexpr int kTokens = Config::kWarpColumns;
  static constexpr int kGroups = Config::kWarpgroups;
  static constexpr int kWarps = 4 * kGroups;
  /// In each, every warpgroup makes one block of the hidden layer.
  static constexpr int kRounds = Config::kHiddenBlocks / (kGroups * Config::kSplits);
  /// The stages that a warpgroup takes from its queue for either product of a round.
  static constexpr int kUpSteps = Config::kInputBlocks / Config::kStageCells;
  static constexpr int kDownSteps = Config::kFragments * kGroups / Config::kStageCells;
  static_assert(kRounds * kGroups * Config::kSplits == Config::kHiddenBlocks &&
                kUpSteps * Config::kStageCells == Config::kInputBlocks &&
                kDownSteps * Config::kStageCells == Config::kFragments * kGroups);

  /// Every lane reads a stage's positions, and so releases it.
  using Queue = Pipeline<Config::kStages, 1, 32>;
  static constexpr int kBlockBytes = kTokens * 128;
  static constexpr int kCellBytes = SparseLayout::cell_bytes(2);
  static constexpr int kStageBytes = Config::kStageCells * kCellBytes;

  // Shared memory: x, whose place y may take; two rounds of the hidden layer; each warpgroup's
  // stages; the barriers; and what the result needs.
  static constexpr int kWiderBlocks =
      Config::kInputBlocks > Config::kOutputBlocks ? Config::kInputBlocks : Config::kOutputBlocks;
  static constexpr int kHidden = kWiderBlocks * kBlockBytes;
  static constexpr int kStages = kHidden + 2 * kGroups * kBlockBytes;
  static constexpr int kQueues = kStages + kGroups * Config::kStages * kStageBytes;
  static constexpr int kHiddenFull = kQueues + kGroups * Queue::kBytes;
  static constexpr int kInputFull = kHiddenFull + 8;
  static constexpr int kResult = (kInputFull + 8 * Config::kInputBlocks + 127) / 128 * 128;

  /// A warp moves its 16 features of a block in pieces of 16 tokens.
  static constexpr int kPieces = kTokens / 16;
  static SATEEN_INLINE StagedSlab<64> piece(u32 block, int index) {
    return {block + index * 16 * 128};
  }
};

}  // namespace sateen::kernels
