// The Hopper kernel for a sparse weight with short rows and many tokens.
//
// A sparse wgmma reads b at shared memory's full rate, so all else that passes through there costs
// time. Here a block keeps its rows of the weight in registers, 64 in each warpgroup, and only
// tiles of tokens go through the queue. The warpgroups take each tile in turn, so that their
// epilogues run beside each other's products.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/common/pipeline.cuh"
#include "cuda/kernels/sparse/gathered_tile.cuh"
#include "cuda/kernels/sparse/held_rows.cuh"

namespace sateen::kernels {

template <class Config>
class WgmmaHeldKernel {
  static constexpr int kGroups = Config::kWarpgroups;
  static constexpr int kColumns = Config::kWarpColumns;
  static constexpr int kSteps = Config::kSteps;
  /// A step is so short that a stage holds several. A tile's last stage may have fewer.
  static constexpr int kStepsPerStage = Config::kStepsPerStage;
  static constexpr int kStagesPerTile = (kSteps + kStepsPerStage - 1) / kStepsPerStage;
  /// How far a warpgroup runs ahead of the next. The rest of the queue is for loading.
  static constexpr int kLead =
      kStagesPerTile < Config::kStages / 2 ? kStagesPerTile : Config::kStages / 2;

  using Queue = Pipeline<Config::kStages>;
  using Tile = TmaTile<kColumns, Config::kTransposeB, 1>;
  using Rows = HeldRows<Config>;
  using Epilogue = Finisher<Config, 64>;

  // Shared memory: the stages, each warpgroup's rows, each warp's staging, the barriers.
  static constexpr int kStageBytes = kStepsPerStage * Tile::kBytes;
  static constexpr int kRowsOffset = Config::kStages * kStageBytes;
  static constexpr int kStagingOffset = kRowsOffset + kGroups * Rows::kSharedBytes;
  static constexpr int kBarrierOffset = kStagingOffset + 4 * kGroups * Epilogue::kWarpBytes;
  static_assert(kBarrierOffset + Queue::kBytes == Config::kSharedBytes);

  /// The first of a named barrier for each warpgroup, past those of the epilogue.
  static constexpr int kTurnBarrier = 6;

 public:
  struct Maps {
    OperandMaps factors[2];
    TensorMap outputs[Config::kOutputs];
  };

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps& maps) {
    WgmmaHeldKernel(args, maps).run();
  }

 private:
  /// The blocks of all rows go through the tokens side by side, so each comes from memory once.
  SATEEN_INLINE WgmmaHeldKernel(const Arguments<Config>& args, const Maps& maps)
      : args_(args),
        maps_(maps),
        shared_(shared_address(shared_memory())),
        queue_(shared_ + kBarrierOffset),
        warp_(warp_index()),
        row_(blockIdx.x % u32(args.unit_rows) * (64 * kGroups)),
        first_tile_(blockIdx.x / u32(args.unit_rows)),
        tile_stride_(gridDim.x / u32(args.unit_rows)) {}

  SATEEN_INLINE void run() {
    if (warp_ == 0 && lane_index() >= (Config::kGathers ? 4 : 2) &&
        lane_index() < 4 + (Config::kPorts[0].access == Access::staged_tma)) {
      prefetch_map(reinterpret_cast<const TensorMap*>(&maps_)[lane_index()]);
    }
    if (warp_ == 4 * kGroups) {
      queue_.init(Config::kGathers ? 128 : 1, 4 * kGroups);
      fence_async_proxy();
    }
    __syncthreads();

    if (warp_ >= 4 * kGroups) {
      shrink_registers<Config::kProducerRegisters>();
      if constexpr (Config::kGathers) {
        gather();
      } else if (warp_ == 4 * kGroups && elect_one()) {
        load();
      }
    } else {
      grow_registers<Config::kConsumerRegisters>();
      consume();
    }
  }

  SATEEN_INLINE bool exists(int tile) const { return tile < int(args_.unit_columns); }
  SATEEN_INLINE int column_of(int tile) const {
    return in_order(args_, tile, int(args_.unit_columns)) * kColumns;
  }
  static constexpr int steps_until(int stage) {
    return stage < kStagesPerTile ? stage * kStepsPerStage : kSteps;
  }
  SATEEN_INLINE u32 address_of(int step) const {
    return shared_ + queue_.stage() * kStageBytes + step % kStepsPerStage * Tile::kBytes;
  }

  SATEEN_INLINE void load() {
    wait_for_predecessor();
    for (int tile = first_tile_; exists(tile); tile += tile_stride_) {
      const Tile tokens(maps_.factors[1], column_of(tile), args_.n, 0);
#pragma unroll
      for (int stage = 0; stage < kStagesPerTile; ++stage, queue_.advance()) {
        const int first = steps_until(stage), end = steps_until(stage + 1);
        queue_.wait_until_free();
        queue_.full().arrive_expecting((end - first) * tokens.bytes());
#pragma unroll
        for (int step = first; step < end; ++step)
          tokens.load(address_of(step), step * kStep, queue_.full());
      }
    }
  }

  /// The kept columns are the same for every tile, and so stay in registers too.
  SATEEN_INLINE void gather() {
    using Lines = GatheredLines<Config>;
    u32 kept[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      kept[step] = load_bits<Type::float32>(kept_columns(args_, row_, step) + 4 * Lines::group());
    wait_for_predecessor();

    for (int tile = first_tile_; exists(tile); tile += tile_stride_) {
      // The assembler cannot know this zero. It would otherwise work out every line's place ahead
      // of the loop, and spill them.
      const int zero = tile >> 30;
      Lines lines(args_, args_.b.data, column_of(tile), zero);
#pragma unroll
      for (int stage = 0; stage < kStagesPerTile; ++stage, queue_.advance()) {
        queue_.wait_until_free();
#pragma unroll
        for (int step = steps_until(stage); step < steps_until(stage + 1); ++step)
          lines.copy(address_of(step), kept[step] + zero);
        queue_.full().arrive_after_copies();
      }
    }
    // A thread that has ended would never make its arrivals.
    wait_for_all_copies();
  }

  SATEEN_INLINE void consume() {
    const int group = warp_ / 4;
    if (!args_.constant_weight) wait_for_predecessor();
    const Rows rows(args_, row_ + 64 * group, shared_ + kRowsOffset + group * Rows::kSharedBytes);
    Epilogue epilogue(args_, shared_ + kStagingOffset + warp_ * Epilogue::kWarpBytes,
                      maps_.outputs);
    if (group == kGroups - 1) named_barrier_arrive(kTurnBarrier, 256);
    wait_for_predecessor();

    for (int tile = first_tile_; exists(tile); tile += tile_stride_) {
      Position<Config> corner = {};
      corner.row = row_ + 16 * warp_;
      corner.column = column_of(tile);
      epilogue.begin(corner);
      Accumulators<Config> sums;
      named_barrier_sync(kTurnBarrier + group, 256);
      multiply(sums, rows, [&] {
        if (group + 1 < kGroups || exists(tile + tile_stride_))
          named_barrier_arrive(kTurnBarrier + (group + 1) % kGroups, 256);
      });
      epilogue.finish(sums);
    }
    epilogue.drain();
  }

  SATEEN_INLINE void multiply(Accumulators<Config>& sums, const Rows& rows, auto pass_turn) {
    int previous = 0;
    declare(sums[0]);
    pin(sums[0]);
    static_for<kStagesPerTile>([&](auto stage) {
      queue_.wait_until_full();
      if constexpr (Config::kGathers) fence_async_proxy();
      const u64 b = matrix_descriptor(address_of(0));
      wgmma_fence();
      static_for<steps_until(stage + 1), steps_until(stage)>([&](auto step) {
        rows.template multiply<step>(sums, b + step % kStepsPerStage * Tile::kBytes / 16);
      });
      wgmma_commit();
      if constexpr (stage + 1 == kLead) pass_turn();
      if constexpr (stage > 0) {
        wgmma_wait<1>();
        queue_.release(previous);
      }
      previous = queue_.stage();
      queue_.advance();
    });
    wgmma_wait<0>();
    pin(sums[0]);
    queue_.release(previous);
  }

  const Arguments<Config>& args_;
  const Maps& maps_;
  const u32 shared_;
  Queue queue_;
  const int warp_;
  const int row_;
  const int first_tile_;
  const int tile_stride_;
};

}  // namespace sateen::kernels
