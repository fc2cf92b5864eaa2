// What a stage of the Hopper kernel holds for a quantised product: 128 features of the tokens,
// which are b, and the cells of the weight that go with them. The product's parts are rows of the
// weight.
#pragma once

#include "cuda/kernels/product/tma_tile.cuh"
#include "cuda/kernels/product/units.cuh"
#include "cuda/kernels/quant/fragment_decoder.cuh"

namespace sateen::kernels {

template <class Config, int kTileRows>
class CodeStage {
  static constexpr int kSharers = Config::kClusterColumns;
  static constexpr int kCellsDown = kTileRows / CodeLayout::kRows;
  static constexpr int kCells = Config::kParts * kCellsDown;

 protected:
  static constexpr CodeLayout kLayout = kLayoutOf<Config>;
  /// To TMA, and in `k`, two codes of a token are one element.
  using Tokens = TmaTile<Config::kWarpColumns, false, Config::kClusterRows>;
  static constexpr int kTokenTiles = kLayout.in_matrices ? 1 : 2;
  static constexpr int kCellsOffset = kTokenTiles * Tokens::kBytes;
  static constexpr int kBlockScalesOffset = kCellsOffset + kCells * kLayout.cell_bytes();
  static constexpr int kBlockScaleBytes = Config::kTokenBlocks ? Config::kWarpColumns : 0;

  /// Of the warpgroup whose rows start at `row` of the tile.
  static SATEEN_INLINE u32 cell(u32 stage, int row, int fragment, int part) {
    return stage + kCellsOffset +
           (part * kCellsDown + row / CodeLayout::kRows + fragment) * kLayout.cell_bytes();
  }

 public:
  static constexpr int kLeaders = 1;
  static constexpr int kWriters = 1;
  /// The swizzle needs every stage on a multiple of 1 KB.
  static constexpr int kBytes = (kBlockScalesOffset + kBlockScaleBytes + 1023) / 1024 * 1024;

  static SATEEN_INLINE u32 steps(const Arguments<Config>& args) {
    return (u32(args.k) + kTokenTiles * kStep - 1) / (kTokenTiles * kStep);
  }

  SATEEN_INLINE CodeStage(const Arguments<Config>& args, const OperandMaps* maps,
                          const Position<Config>& tile, int)
      : args_(args),
        tokens_(maps[1], tile.column, args.n, args.b.batch_offset(tile)),
        row_(tile.row),
        column_(tile.column) {}

  SATEEN_INLINE int bytes() const {
    return kCells * kLayout.cell_bytes() + kTokenTiles * tokens_.bytes() + kBlockScaleBytes;
  }

  SATEEN_INLINE void load_a(u32 stage, int step, Barrier full) const {
    constexpr int kShare = kLayout.cell_bytes() / kSharers;
    const int share = kSharers > 1 ? cluster_rank() * kShare : 0;
    // The producer has too few registers for the addresses of more cells.
#pragma unroll(kCells + Config::kTokenBlocks > 4 ? 1 : kCells)
    for (int i = 0; i < kCells; ++i) {
      // Rows past the edge repeat the last cell, since its positions are valid.
      const u32 row = i / kCellsDown * u32(args_.m) +
                      min(row_ + i % kCellsDown * CodeLayout::kRows, int(args_.m) - 1);
      const u64 cell = u64{row / CodeLayout::kRows} * steps(args_) + step;
      bulk_load<kSharers>(stage + kCellsOffset + i * kLayout.cell_bytes() + share,
                          args_.a.data + cell * kLayout.cell_bytes() + share, kShare, full);
    }
  }

  SATEEN_INLINE void load_b(u32 stage, int step, Barrier full) const {
#pragma unroll
    for (int i = 0; i < kTokenTiles; ++i)
      tokens_.load(stage + i * Tokens::kBytes, (kTokenTiles * step + i) * kStep, full);
    if constexpr (Config::kTokenBlocks) {
      const i64 scales = TokenLayout{args_.n, 2 * args_.k}.block_scales(step);
      bulk_load<1>(stage + kBlockScalesOffset, args_.b.data + scales + column_, kBlockScaleBytes,
                   full);
    }
  }

 private:
  const Arguments<Config>& args_;
  Tokens tokens_;
  int row_;
  int column_;
};

}  // namespace sateen::kernels
