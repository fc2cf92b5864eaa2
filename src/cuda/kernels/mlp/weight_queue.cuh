// One warpgroup's queue of cells in the MLP kernel: the thread that fills it, and the products that
// read it. Both keep to one order of rounds: up 0, up 1, down 0, up 2, down 1, ..., the last down.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/wgmma.cuh"
#include "cuda/kernels/mlp/mlp_layout.cuh"

namespace sateen::kernels {

/// Cell i of an up product multiplies block i of x. Cell i of a down product multiplies the round's
/// hidden block i % kGroups, for the warpgroup's fragment i / kGroups of the result.
template <class Config>
class WeightQueue {
  using Layout = MlpLayout<Config>;
  static constexpr int kCells = Config::kStageCells;
  static constexpr int kCellBytes = Layout::kCellBytes;
  static constexpr int kGroups = Layout::kGroups;

 public:
  SATEEN_INLINE WeightQueue(const Arguments<Config>& args, u32 shared, int group)
      : args_(args),
        group_(group),
        stages_(shared + Layout::kStages + group * Config::kStages * Layout::kStageBytes),
        queue_(shared + Layout::kQueues + group * Layout::Queue::kBytes) {}

  /// For one warp, which then publishes the barriers.
  SATEEN_INLINE void init() const { queue_.init(1, 4); }

  /// All the cells of one tile, whose hidden blocks start at `first`.
  SATEEN_INLINE void load_tile(int first) {
#pragma unroll 1
    for (int round = 0; round <= Layout::kRounds; ++round, first += kGroups) {
      if (round < Layout::kRounds) {
        load<Layout::kUpSteps>(args_.up.data + (first + group_) * Config::kInputBlocks * kCellBytes,
                               [](int i) { return i; });
      }
      if (round > 0) {
        load<Layout::kDownSteps>(args_.down.data + (first - kGroups) * kCellBytes, [&](int i) {
          // A fragment past the edge repeats the last block, since its positions are valid.
          const int block =
              min(group_ * Config::kFragments + i / kGroups, Config::kOutputBlocks - 1);
          return block * Config::kHiddenBlocks + i % kGroups;
        });
      }
    }
  }

  /// Starts a step of an up product. Nothing may be in flight before the first.
  template <int kStep>
  SATEEN_INLINE void up(float (&hidden)[Layout::kTokens / 2], u32 x) {
    const u64 b = matrix_descriptor(x);
    issue<kStep, (kStep > 0)>([&](auto i, auto half, u64 a, u32 positions) {
      constexpr int kCell = kStep * kCells + i;
      wgmma_sparse<Config::kInput, half, false>(hidden, a, b + offset(kCell, half),
                                                kCell > 0 || half > 0, positions);
    });
  }

  /// Starts a step of a down product. With kFollows, it then waits for the step before it, which
  /// for the first is the last of an up product.
  template <int kStep, bool kFollows>
  SATEEN_INLINE void down(Accumulators<Config>& sums, u32 hidden) {
    const u64 b = matrix_descriptor(hidden);
    issue<Layout::kUpSteps + kStep, kFollows>([&](auto i, auto half, u64 a, u32 positions) {
      constexpr int kCell = kStep * kCells + i;
      wgmma_sparse<Config::kInput, half, false>(sums[kCell / kGroups], a,
                                                b + offset(kCell % kGroups, half), true, positions);
    });
  }

  SATEEN_INLINE void drain_up() { retire<Layout::kUpSteps - 1, 0>(); }
  SATEEN_INLINE void drain_down() { retire<Layout::kUpSteps + Layout::kDownSteps - 1, 0>(); }

 private:
  /// What a step's instructions read until they are complete.
  struct InFlight {
    u32 positions[kCells];
    int stage;
  };

  static constexpr int offset(int block, int half) {
    return (block * Layout::kBlockBytes + half * 64) / 16;
  }
  SATEEN_INLINE u32 cells() const { return stages_ + queue_.stage() * Layout::kStageBytes; }

  template <int kSteps>
  SATEEN_INLINE void load(const char* from, auto number_of_cell) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step, queue_.advance()) {
      queue_.wait_until_free();
      queue_.full().arrive_expecting(Layout::kStageBytes);
#pragma unroll
      for (int i = 0; i < kCells; ++i) {
        bulk_load<1>(cells() + i * kCellBytes,
                     from + number_of_cell(step * kCells + i) * kCellBytes, kCellBytes,
                     queue_.full());
      }
    }
  }

  /// kTurn counts the steps of a round. Two are in flight, each with registers of its own.
  template <int kTurn, bool kFollows>
  SATEEN_INLINE void issue(auto multiply) {
    InFlight& step = in_flight_[kTurn % 2];
    queue_.wait_until_full();
#pragma unroll
    for (int i = 0; i < kCells; ++i) {
      step.positions[i] = load_shared_word(cells() + i * kCellBytes + SparseLayout::value_bytes(2) +
                                           threadIdx.x % 128 * 4);
    }
    const u64 a = cell_descriptor(cells());
    wgmma_fence();
    static_for<kCells>([&](auto i) {
      static_for<2>([&](auto half) {
        multiply(i, half, a + (i * kCellBytes + half * 256) / 16, step.positions[i]);
      });
    });
    wgmma_commit();
    step.stage = queue_.stage();
    queue_.advance();
    if constexpr (kFollows) retire<kTurn - 1, 1>();
  }

  template <int kTurn, int kPending>
  SATEEN_INLINE void retire() const {
    const InFlight& step = in_flight_[kTurn % 2];
    wgmma_wait<kPending>();
    for (const u32 word : step.positions) keep_until_here(word, args_.tiles);
    // The condition always holds. Without one, the widest tile spills two registers.
    queue_.release(step.stage, args_.tiles > 0);
  }

  const Arguments<Config>& args_;
  const int group_;
  const u32 stages_;
  typename Layout::Queue queue_;
  InFlight in_flight_[2];
};

}  // namespace sateen::kernels
