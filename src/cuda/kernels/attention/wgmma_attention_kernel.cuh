// Attention on Hopper. Blocks are persistent: one warp feeds queues of q, k and v by TMA, ahead
// into the next units, and each warpgroup takes 64 of a unit's rows.
//
// The weights stay in registers as wgmma's first operand. A block's softmax runs while the tensor
// cores add up the block before it; with kTurns, warpgroups also start their products in turn, so
// that one's softmax runs under the others' products. With kWholeRow there is only one block.
#pragma once

#include "cuda/kernels/attention/prologue.cuh"
#include "cuda/kernels/attention/result.cuh"
#include "cuda/kernels/common/pipeline.cuh"
#include "cuda/kernels/common/wgmma.cuh"

namespace sateen::kernels {

/// Rows of q, k or v in shared memory, cut into chunks of the kChunk columns that a swizzle spans.
template <int kRows, int kColumns, int kChunk>
struct ChunkedTile {
  static constexpr int kRowBytes = 2 * kChunk;
  static constexpr int kChunkBytes = kRows * kRowBytes;
  static constexpr int kChunks = (kColumns + kChunk - 1) / kChunk;
  static constexpr int kBytes = kChunks * kChunkBytes;

  static SATEEN_INLINE void load(u32 to, const TensorMap& map, int row, int entry, Barrier full,
                                 u64 policy) {
    full.arrive_expecting(kBytes);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      tma_load(to + chunk * kChunkBytes, map, Box{chunk * kChunk, row, entry}, full, policy);
    }
  }

  static SATEEN_INLINE u64 descriptor(u32 address) {
    return matrix_descriptor<kRowBytes, kChunkBytes>(address);
  }
  /// What to add to a descriptor.
  static constexpr int offset(int row, int column) {
    return (column / kChunk * kChunkBytes + row * kRowBytes + column % kChunk * 2) / 16;
  }
};

template <class Config>
class WgmmaAttentionKernel {
  static constexpr int kGroups = Config::kRows / 64;
  static constexpr int kKeys = Config::kKeys;
  static constexpr Type kType = Config::kInput;

  using QueryTile = ChunkedTile<Config::kRows, Config::kDepth, Config::kDepthChunk>;
  using KeyTile = ChunkedTile<kKeys, Config::kDepth, Config::kDepthChunk>;
  using ValueTile = ChunkedTile<kKeys, Config::kWarpColumns, Config::kValueChunk>;
  using QueryQueue = Pipeline<Config::kQueryStages>;
  using Queue = Pipeline<Config::kStages>;
  using Result = AttentionResult<Config>;
  using Weights = u32[kKeys / 16][4];

  // Shared memory: the stages of q, k and v, each warp's staging, the barriers.
  static constexpr int kKeyOffset = Config::kQueryStages * QueryTile::kBytes;
  static constexpr int kValueOffset = kKeyOffset + Config::kStages * KeyTile::kBytes;
  static constexpr int kStagingOffset = kValueOffset + Config::kStages * ValueTile::kBytes;
  static constexpr int kBarrierOffset = kStagingOffset + 4 * kGroups * Result::kWarpBytes;
  static_assert(kBarrierOffset + QueryQueue::kBytes + 2 * Queue::kBytes == Config::kSharedBytes);

  /// The first of the warpgroups' named barriers, past those of the epilogue.
  static constexpr int kTurnBarrier = 8;

 public:
  struct Maps {
    TensorMap q, k, v;
    TensorMap outputs[Config::kOutputs];
  };

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps& maps) {
    WgmmaAttentionKernel(args, maps).run();
  }

 private:
  SATEEN_INLINE WgmmaAttentionKernel(const Arguments<Config>& args, const Maps& maps)
      : args_(args),
        maps_(maps),
        shared_(shared_address(shared_memory())),
        warp_(warp_index()),
        queries_(shared_ + kBarrierOffset),
        keys_(shared_ + kBarrierOffset + QueryQueue::kBytes),
        values_(shared_ + kBarrierOffset + QueryQueue::kBytes + Queue::kBytes) {}

  SATEEN_INLINE void run() {
    if (warp_ == 0 && lane_index() < 3 + (Config::kPorts[0].access == Access::staged_tma)) {
      prefetch_map(reinterpret_cast<const TensorMap*>(&maps_)[lane_index()]);
    }
    if (warp_ == 4 * kGroups) {
      queries_.init(1, 4 * kGroups);
      keys_.init(1, 4 * kGroups);
      values_.init(1, 4 * kGroups);
      publish_barriers();
      fence_async_proxy();
    }
    if constexpr (Config::kPrologue) {
      run_prologue(args_);
      fence_global_for_tma();
    }
    __syncthreads();

    // 512 registers for each lane of a warpgroup: 2 x 232 + 40, or 3 x 160 + 32.
    if (warp_ >= 4 * kGroups) {
      if constexpr (Config::kRebalance) shrink_registers<kGroups == 2 ? 40 : 32>();
      if (warp_ == 4 * kGroups && elect_one()) produce();
    } else {
      if constexpr (Config::kRebalance) grow_registers<kGroups == 2 ? 232 : 160>();
      consume();
    }
  }

  /// Every other wave of causal units goes backwards, which evens out the blocks' work. Only a unit
  /// that has keys of its own to find must wait for the predecessor first.
  SATEEN_INLINE void for_each_unit(auto body) const {
    if constexpr (Config::kLengths) wait_for_predecessor();
    bool backwards = false;
#pragma unroll 1
    for (u32 wave = 0;; wave += gridDim.x, backwards = Config::kCausal && !backwards) {
      const u32 index = wave + (backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      if (index >= args_.units) break;
#pragma unroll 1
      for (int head = 0; head < Config::kHeads; ++head) {
        const Unit<Config> unit(args_, index, head);
        if (!Config::kLengths && wave == 0) wait_for_predecessor();
        body(unit);
      }
    }
  }

  SATEEN_INLINE void produce() {
    for_each_unit([&](const Unit<Config>& unit) {
      const int key_entry = args_.k.batch_offset(unit.at);
      const int value_entry = args_.v.batch_offset(unit.at);
      feed<QueryTile>(queries_, 0, maps_.q, unit.at.row, args_.q.batch_offset(unit.at));
      feed<KeyTile>(keys_, kKeyOffset, maps_.k, unit.first_key, key_entry);
      // Keys are needed one block earlier than values.
#pragma unroll 1
      for (int left = unit.blocks, key = unit.first_key; left > 0; --left, key += kKeys) {
        if (left > 1) feed<KeyTile>(keys_, kKeyOffset, maps_.k, key + kKeys, key_entry);
        feed<ValueTile>(values_, kValueOffset, maps_.v, key, value_entry);
      }
    });
  }

  template <class Tile>
  SATEEN_INLINE void feed(auto& queue, int offset, const TensorMap& map, int row, int entry) const {
    queue.wait_until_free();
    Tile::load(shared_ + offset + queue.stage() * Tile::kBytes, map, row, entry, queue.full(),
               cache_policy(args_.read_once));
    queue.advance();
  }

  SATEEN_INLINE void consume() {
    Result result(args_, shared_ + kStagingOffset + warp_ * Result::kWarpBytes, maps_.outputs);
    if (warp_ / 4 == kGroups - 1) pass_turn();

    for_each_unit([&](const Unit<Config>& unit) {
      const int row = unit.at.row + 16 * warp_;
      Softmax<Config> softmax(args_, unit, row);
      Scores<Config> scores;
      Weights weights;
      Accumulators<Config> sums;
      declare(scores);

      queries_.wait_until_full();
      keys_.wait_until_full();
      take_turn();
      start_scores(scores);
      pass_turn();
      wgmma_wait<0>();
      pin(scores);
      retire(keys_);
      if (unit.blocks == 1) retire(queries_);
      softmax.add(scores, unit.first_key);
      pack(weights, scores);
      if (unit.blocks > 1) keys_.wait_until_full();
      declare(sums[0]);

#pragma unroll 1
      for (int block = 1; block < unit.blocks; ++block) {
        take_turn();
        start_scores(scores);
        start_sums(sums[0], weights, block > 1);
        pass_turn();
        wgmma_wait<1>();
        pin(scores);
        retire(keys_);
        if (block + 1 == unit.blocks) retire(queries_);
        softmax.add(scores, unit.first_key + block * kKeys);
        pin(scores);
        // Without a branch here, the assembler waits for the sums before it starts the softmax.
        if (block + 1 < unit.blocks) keys_.wait_until_full();
        wgmma_wait<0>();
        pin(sums[0]);
        retire(values_);
        softmax.rescale(sums[0]);
        pack(weights, scores);
      }

      result.begin(unit, row);
      start_sums(sums[0], weights, unit.blocks > 1);
      wgmma_wait<0>();
      pin(sums[0]);
      retire(values_);
      result.finish(unit, row, sums, softmax);
    });

    if (warp_ / 4 == 0) take_turn();
    result.drain();
  }

  SATEEN_INLINE void start_scores(Scores<Config>& scores) const {
    const u64 q = QueryTile::descriptor(shared_ + queries_.stage() * QueryTile::kBytes +
                                        warp_ / 4 * 64 * QueryTile::kRowBytes);
    const u64 k = KeyTile::descriptor(shared_ + kKeyOffset + keys_.stage() * KeyTile::kBytes);
    wgmma_fence();
#pragma unroll
    for (int column = 0; column < Config::kDepth; column += 16) {
      wgmma<kType, false, false>(scores, q + QueryTile::offset(0, column),
                                 k + KeyTile::offset(0, column), column > 0);
    }
    wgmma_commit();
  }

  SATEEN_INLINE void start_sums(float (&sums)[Config::kWarpColumns / 2], Weights& weights,
                                bool accumulate) const {
    const u64 v =
        ValueTile::descriptor(shared_ + kValueOffset + values_.stage() * ValueTile::kBytes);
    values_.wait_until_full();
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      wgmma_registers<kType>(sums, weights[step], v + ValueTile::offset(16 * step, 0),
                             accumulate || step > 0);
    }
    wgmma_commit();
  }

  static SATEEN_INLINE void pack(Weights& weights, const Scores<Config>& scores) {
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      pack_weights<kType>(weights[step], scores + 8 * step);
      pin(weights[step]);
    }
  }

  static SATEEN_INLINE void retire(auto& queue) {
    queue.release(queue.stage());
    queue.advance();
  }

  SATEEN_INLINE void take_turn() const {
    if constexpr (Config::kTurns) named_barrier_sync(kTurnBarrier + warp_ / 4, 256);
  }
  SATEEN_INLINE void pass_turn() const {
    if constexpr (Config::kTurns)
      named_barrier_arrive(kTurnBarrier + (warp_ / 4 + 1) % kGroups, 256);
  }

  const Arguments<Config>& args_;
  const Maps& maps_;
  const u32 shared_;
  const int warp_;
  QueryQueue queries_;
  Queue keys_;
  Queue values_;
};

}  // namespace sateen::kernels
