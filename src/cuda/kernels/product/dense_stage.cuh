// What a stage of the Hopper kernel holds for a dense product: a tile of a and one of b.
#pragma once

#include "cuda/kernels/product/tma_tile.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

template <class Config, int kTileRows, int kDepth = kStep>
class DenseStage {
 protected:
  using TileA = TmaTile<kTileRows, Config::kTransposeA, Config::kClusterColumns, kDepth>;
  using TileB = TmaTile<Config::kWarpColumns, Config::kTransposeB, Config::kClusterRows, kDepth>;

 public:
  static constexpr int kLeaders = 1;
  static constexpr int kWriters = 1;
  static constexpr bool kLanesRead = false;
  static constexpr int kBytes = TileA::kBytes + Config::kParts * TileB::kBytes;

  static SATEEN_INLINE u32 steps(const Arguments<Config>& args) {
    return (u32(args.k) + kStep - 1) / kStep;
  }

  /// For the producer, at the start of a tile.
  SATEEN_INLINE DenseStage(const Arguments<Config>& args, const OperandMaps* maps,
                           const Position<Config>& tile, int)
      : a_(maps[0], tile.row, args.m, args.a.batch_offset(tile)),
        b_(maps[1], tile.column, args.n, args.b.batch_offset(tile)),
        part_rows_(args.n) {}

  SATEEN_INLINE int bytes() const { return a_.bytes() + Config::kParts * b_.bytes(); }
  SATEEN_INLINE void load_a(u32 stage, int step, Barrier full) const {
    a_.load(stage, step * kStep, full);
  }
  SATEEN_INLINE void load_b(u32 stage, int step, Barrier full) const {
#pragma unroll
    for (int part = 0; part < Config::kParts; ++part) {
      b_.load(stage + TileA::kBytes + part * TileB::kBytes, step * kStep, full, part * part_rows_);
    }
  }

  /// The instructions read no register but the sums.
  struct InFlight {
    SATEEN_INLINE void retire(const Arguments<Config>&) const {}
  };
  static constexpr int kUnroll = 1;

  /// For a warpgroup whose rows start at `row` of the tile.
  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, InFlight&, u32 stage, int row,
                                     bool accumulate) {
    wgmma_fence();
    issue(sums, stage, row, accumulate);
  }

 protected:
  static SATEEN_INLINE void issue(Accumulators<Config>& sums, u32 stage, int row, bool accumulate) {
    const u64 a = matrix_descriptor<TileA::kLineBytes>(stage + row * TileA::kLineBytes);
    const u64 b = matrix_descriptor<TileB::kLineBytes>(stage + TileA::kBytes);
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
#pragma unroll
      for (int f = 0; f < Config::kFragments; ++f) {
        wgmma<Config::kInput, Config::kTransposeA, Config::kTransposeB>(
            sums[f], a + TileA::descriptor_offset(64 * f, k), b + TileB::descriptor_offset(0, k),
            accumulate || k > 0);
      }
    }
  }

  TileA a_;
  TileB b_;
  int part_rows_;
};

}  // namespace sateen::kernels
