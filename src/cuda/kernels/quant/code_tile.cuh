// A quantised weight's share of a stage for mma.sync: half of each of its cells, with the scales.
// The product's parts are rows of the weight.
#pragma once

#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/product/units.cuh"
#include "cuda/kernels/quant/fragment_decoder.cuh"

namespace sateen::kernels {

template <class Config, int kRows>
class CodeTile {
  using Decoder = FragmentDecoder<Config>;
  static constexpr CodeLayout kLayout = kLayoutOf<Config>;
  static constexpr int kCellsDown = kRows / CodeLayout::kRows;
  static constexpr int kHalfBytes = kLayout.half_bytes();
  static constexpr int kShareBytes = kHalfBytes + kLayout.scale_bytes();

 public:
  static constexpr int kBytes = Config::kParts * kCellsDown * kShareBytes;

  /// Rows past the edge repeat the last cell, since its positions are valid.
  static SATEEN_INLINE void copy(u32 to, const Arguments<Config>& args, int first_row, int step) {
    const u32 across = (u32(args.k) + CodeLayout::kColumns - 1) / CodeLayout::kColumns;
#pragma unroll
    for (int i = 0; i < Config::kParts * kCellsDown; ++i) {
      const u32 row = i / kCellsDown * u32(args.m) +
                      min(first_row + i % kCellsDown * CodeLayout::kRows, int(args.m) - 1);
      const u64 index = u64{row / CodeLayout::kRows} * across + step / 2;
      const char* const cell =
          opaque(args.a.data + index * kLayout.cell_bytes() + 16 * threadIdx.x);
#pragma unroll
      for (int round = 0; round < kShareBytes; round += 16 * Config::kThreads) {
        const int at = round + 16 * threadIdx.x;
        if (at >= kShareBytes) break;
        const int skip = at >= kHalfBytes || step % 2 != 0 ? kHalfBytes : 0;
        copy_async(to + i * kShareBytes + at, cell + skip + round, 16);
      }
    }
  }

  /// One step of a warp's tile. `read(fragments, column, k)` gives 16 tokens by 16 features.
  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, u32 tile, int row, int step,
                                     auto read) {
    constexpr int kPieces = Config::kFragments * Config::kParts;
    u32 a[kPieces][Decoder::kSlices][4];
    u32 positions[kPieces];
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const u32 top = row + i / Config::kParts * 16;
      const u32 half =
          tile + (i % Config::kParts * kCellsDown + top / CodeLayout::kRows) * kShareBytes;
      const u32 thread = top % CodeLayout::kRows * 2 + lane_index();
      Decoder().decode(a[i], half, half + kHalfBytes, step % 2 * CodeLayout::kHalfColumns, thread);
      if constexpr (kLayout.sparse) positions[i] = Decoder::positions(half, thread);
    }
    static_for<Decoder::kSlices>([&](auto slice) {
      constexpr int kDeep = 4 / Decoder::kSlices;
#pragma unroll
      for (int column = 0; column < Config::kWarpColumns; column += 16) {
        u32 b[2][2 * kDeep];
#pragma unroll
        for (int k = 0; k < kDeep; ++k) {
          u32 two[4];
          read(two, column, 16 * (kDeep * slice + k));
#pragma unroll
          for (int i = 0; i < 4; ++i) b[i / 2][2 * k + i % 2] = two[i];
        }
#pragma unroll
        for (int i = 0; i < 2 * kPieces; ++i) {
          const int piece = i / 2;
          float* const to = sums[piece / Config::kParts] +
                            (piece % Config::kParts * Config::kWarpColumns + column) / 2 +
                            i % 2 * 4;
          if constexpr (kLayout.sparse) {
            mma_sparse<Config::kInput, slice>(to, a[piece][slice], b[i % 2], positions[piece]);
          } else {
            mma<Config::kInput>(to, a[piece][slice], b[i % 2]);
          }
        }
      }
    });
  }
};

}  // namespace sateen::kernels
