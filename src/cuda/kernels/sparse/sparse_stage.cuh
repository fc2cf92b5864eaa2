// What a stage of the Hopper kernel holds for a sparse product: 64 (gathered) columns of b, and
// the cells of a that go with them.
#pragma once

#include "cuda/kernels/sparse/gathered_tile.cuh"

namespace sateen::kernels {

template <class Config, int kTileRows>
class SparseStage {
  using Plain = TmaTile<Config::kWarpColumns, Config::kTransposeB, Config::kClusterRows>;
  using TileB = typename Choose<Config::kGathers, GatheredTile<Config>, Plain>::Result;
  static constexpr int kSharers = Config::kClusterColumns;

 protected:
  static constexpr int kCells = kTileRows / SparseLayout::kCellRows;
  static constexpr int kCellBytes = SparseLayout::cell_bytes(2);
  static constexpr int kCellsOffset = Plain::kBytes;
  static constexpr int kCellsBytes = kCells * kCellBytes;
  static constexpr int kOwnCells = Config::kGathers ? 1 : kCells;

 public:
  /// Threads that announce bytes and load a. The warps that gather take a cell each.
  static constexpr int kLeaders = kCells / kOwnCells;
  /// Each lane loads positions.
  static constexpr bool kLanesRead = true;
  /// Arrivals that make a stage full.
  static constexpr int kWriters = kLeaders + (Config::kGathers ? 128 : 0);
  /// The swizzle needs every stage on a multiple of 1 KB.
  static constexpr int kBytes = (kCellsOffset + kCellsBytes + 1023) / 1024 * 1024;

  static SATEEN_INLINE u32 steps(const Arguments<Config>& args) { return args.sparse.steps; }

  SATEEN_INLINE SparseStage(const Arguments<Config>& args, const OperandMaps* maps,
                            const Position<Config>& tile, int first_step)
      : b_(make_b(args, maps[1], tile, first_step)),
        first_cell_(Config::kGathers ? warp_index() % 4 : 0),
        cells_{} {
    constexpr int kRows = SparseLayout::kCellRows;
#pragma unroll
    for (int i = 0; i < kOwnCells; ++i) {
      // Rows past the edge repeat the last cell, since its positions are valid.
      const u32 row = min(tile.row + (first_cell_ + i) * kRows, int(args.m) - 1);
      cells_[i] =
          opaque(args.a.data + u64{row / kRows} * u32(args.sparse.steps) * kCellBytes + share());
    }
  }

  /// What each leader announces.
  SATEEN_INLINE int bytes() const { return kOwnCells * kCellBytes + b_.bytes(); }

  SATEEN_INLINE void load_a(u32 stage, int step, Barrier full) const {
#pragma unroll
    for (int i = 0; i < kOwnCells; ++i) {
      bulk_load<kSharers>(stage + kCellsOffset + (first_cell_ + i) * kCellBytes + share(),
                          cells_[i] + u64{u32(step)} * kCellBytes, kCellBytes / kSharers, full);
    }
  }
  SATEEN_INLINE void load_b(u32 stage, int step, Barrier full) {
    b_.load(stage, step * kStep, full);
  }

  /// Registers that the instructions of a step read until they are complete.
  struct InFlight {
    u32 positions[Config::kFragments] = {};

    SATEEN_INLINE void retire(const Arguments<Config>& args) const {
      for (const u32 word : positions) keep_until_here(word, args.units);
    }
  };
  /// Two steps are in flight, each with registers of its own.
  static constexpr int kUnroll = 2;

  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, InFlight& in_flight, u32 stage,
                                     int row, bool accumulate) {
    const u32 cells = stage + kCellsOffset + row / SparseLayout::kCellRows * kCellBytes;
    auto& positions = in_flight.positions;
#pragma unroll
    for (int f = 0; f < Config::kFragments; ++f) {
      positions[f] = load_shared_word(cells + f * kCellBytes + SparseLayout::value_bytes(2) +
                                      threadIdx.x % 128 * 4);
    }
    if constexpr (Config::kGathers) fence_async_proxy();
    const u64 a = cell_descriptor(cells);
    const u64 b = matrix_descriptor(stage);
    wgmma_fence();
    static_for<2>([&](auto half) {
#pragma unroll
      for (int f = 0; f < Config::kFragments; ++f) {
        wgmma_sparse<Config::kInput, half, Config::kTransposeB>(
            sums[f], a + (f * kCellBytes + half * 256) / 16,
            b + Plain::descriptor_offset(0, 32 * half), accumulate || half > 0, positions[f]);
      }
    });
  }

 protected:
  TileB b_;

 private:
  static SATEEN_INLINE TileB make_b(const Arguments<Config>& args, const OperandMaps& maps,
                                    const Position<Config>& tile, int first_step) {
    if constexpr (Config::kGathers) {
      return TileB(args, tile, first_step);
    } else {
      return TileB(maps, tile.column, args.n, args.b.batch_offset(tile));
    }
  }

  static SATEEN_INLINE int share() {
    return kSharers > 1 ? cluster_rank() * (kCellBytes / kSharers) : 0;
  }

  int first_cell_;
  const char* cells_[kOwnCells];
};

}  // namespace sateen::kernels
