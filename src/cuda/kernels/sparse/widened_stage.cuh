// A stage of the Hopper kernel that multiplies a V:2:M matrix as the 2:4 matrix that it also is
// when M is a multiple of 4. That takes M / 4 times the instructions of a gather, but b is read by
// TMA as it lies, and a tile may have more rows than V.
#pragma once

#include "cuda/kernels/product/units.cuh"
#include "cuda/kernels/sparse/sparse_stage.cuh"

namespace sateen::kernels {

/// A step is 64 of b's own columns. The cells and kept columns that cover them land in the stage,
/// and spare warps rewrite the cells there as 2:4 cells.
template <class Config, int kTileRows>
class WidenedStage : public SparseStage<Config, kTileRows> {
  using Sparse = SparseStage<Config, kTileRows>;
  static constexpr int kM = Config::kWidenedM;
  static_assert(kM % 8 == 0 && kStep % kM == 0);
  static constexpr int kStepsPerCell = SparseLayout::kStepGroups * kM / kStep;
  static constexpr int kBlocks = kTileRows / Config::kWidenedV;
  static constexpr int kKeptBytes = 4 * SparseLayout::kStepGroups;
  static constexpr int kKeptOffset = Sparse::kCellsOffset + Sparse::kCellsBytes;

 public:
  using Sparse::kCells;
  static constexpr int kWriters = 1 + 32 * kCells;
  static constexpr int kBytes = (kKeptOffset + kBlocks * kKeptBytes + 1023) / 1024 * 1024;

  static SATEEN_INLINE u32 steps(const Arguments<Config>& args) {
    return (u32(args.k) + kStep - 1) / kStep;
  }

  SATEEN_INLINE WidenedStage(const Arguments<Config>& args, const OperandMaps* maps,
                             const Position<Config>& tile, int first_step)
      : Sparse(args, maps, tile, first_step) {
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      kept_[i] = kept_columns(args, min(tile.row + i * Config::kWidenedV, int(args.m) - 1), 0);
    }
  }

  /// Those of b alone: `load_a` announces its own, on a barrier of its own.
  SATEEN_INLINE int bytes() const { return this->b_.bytes(); }

  SATEEN_INLINE void load_a(u32 stage, int step, Barrier landed) const {
    const u32 cell = u32(step) / kStepsPerCell;
    landed.arrive_expecting(Sparse::kCellsBytes + kBlocks * kKeptBytes);
    Sparse::load_a(stage, cell, landed);
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      bulk_load<1>(stage + kKeptOffset + i * kKeptBytes, kept_[i] + cell * kKeptBytes, kKeptBytes,
                   landed);
    }
  }

  /// For one warp. Of each strip of 16 rows, a lane makes 16 columns of two rows, 8 rows apart:
  /// those of one word of positions.
  static SATEEN_INLINE void widen(u32 stage, int cell, u32 step) {
    const u32 quarter = lane_index() / 8;
    const u32 column = step % kStepsPerCell * kStep + 16 * quarter;
    const u32 group = column / kM;
    const u32 values =
        stage + Sparse::kCellsOffset + cell * Sparse::kCellBytes + lane_index() % 8 * 16;
    const u32 positions = values + SparseLayout::value_bytes(2);
    const u32 kept = stage + kKeptOffset + 4 * group +
                     u32(cell) * SparseLayout::kCellRows / Config::kWidenedV * kKeptBytes;
    Eights strips[4];
#pragma unroll
    for (int s = 0; s < 4; ++s) {
      if (16 * s % Config::kWidenedV == 0) {
        read_groups(strips[s].kept, kept + 16 * s / Config::kWidenedV * kKeptBytes);
      } else {
        strips[s] = strips[s - 1];
      }
      const u32 first = values + 1024 * s + group / 4 * 128 + group % 4 * 4;
      read_groups(strips[s].values[0], first);
      read_groups(strips[s].values[1], first + 512);
      strips[s].positions = load_shared_word(positions + 128 * s + group / 4 * 4);
    }
    __syncwarp();
#pragma unroll
    for (int s = 0; s < 4; ++s) {
      strips[s].write(values + 1024 * s + 128 * quarter, positions + 128 * s + 4 * quarter, column);
    }
    fence_async_proxy();
  }

 private:
  /// A word for the group of each eight of this lane's 16 columns.
  static SATEEN_INLINE void read_groups(u32 (&words)[2], u32 address) {
    if constexpr (kM == 8) {
      load_shared_pair(words, address);
    } else {
      words[0] = words[1] = load_shared_word(address);
    }
  }

  /// Two rows by two runs of eight columns. The four are worked on together, a byte each.
  struct Eights {
    static constexpr u32 kEach = 0x01010101;

    u32 values[2][2];
    u32 kept[2];
    u32 positions;

    SATEEN_INLINE void write(u32 to_values, u32 to_positions, u32 column) const {
      u32 nibbles = __byte_perm(positions, 0, 0x20 + column / kM / 2 % 2 * 0x11);
      if constexpr (kM > 8) nibbles = (nibbles >> column / kM % 2 * 4 & 0x0f0f) * 0x11;
      // The columns of each group's two values. Past 7, one is not in this eight.
      const u32 eights[] = {kept[0] ^ column % kM * kEach, kept[1] ^ (column + 8) % kM * kEach};
      const u32 first = permute_bytes(eights[0], eights[1], nibbles & 0x3333 | 0x4040);
      const u32 second = permute_bytes(eights[0], eights[1], nibbles >> 2 & 0x3333 | 0x4040);
      const u32 outside[] = {first + 0x78 * kEach, second + 0x78 * kEach};

#pragma unroll
      for (int row = 0; row < 2; ++row) {
        u32 fours[4];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const u32 top_bits = 0xcc88 + 0x1111 * (2 * row + i);
          const u32 upper = permute_bytes(first << 5, second << 5, top_bits);
          const u32 inside = kM == 8 ? ~0u : ~permute_bytes(outside[0], outside[1], top_bits);
          fours[2 * i] = values[row][i] & inside & ~upper;
          fours[2 * i + 1] = values[row][i] & inside & upper;
        }
        store_shared_vector(to_values + 512 * row, fours);
      }

      // Both fours name both columns' places, as a value that belongs elsewhere is zero. wgmma
      // takes the places in either order, but not the same one twice, so then that of the zero
      // moves aside: the second in the lower four and the first in the upper, unless the other
      // value is outside.
      const u32 places = (first & 3 * kEach) + 4 * (second & 3 * kEach);
      const u32 same = 4 * kEach - ((first ^ second) & 3 * kEach) & 4 * kEach;
      u32 moves = 5 * same;
      if constexpr (kM > 8) {
        moves ^= 5 * ((outside[0] >> 7 & same >> 2) + 0x10 * (outside[1] >> 7 & same >> 2));
      }
      store_shared_word(to_positions, 0x11 * places ^ moves);
    }
  };

  const char* kept_[kBlocks];
};

}  // namespace sateen::kernels
