// The sparse operand's share of a stage for mma.sp: strips of 16 rows, cut from the cells.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

template <class Config, int kRows>
class CellTile {
  static constexpr int kValueBytes = SparseLayout::value_bytes(2) / 4;
  static constexpr int kPositionBytes = SparseLayout::kPositionBytes / 4;
  static constexpr int kStripBytes = kValueBytes + kPositionBytes;

  static constexpr int kStripsBytes = kRows / 16 * kStripBytes;
  /// For a SpanTile, the 64 kept columns of each row of warps follow.
  static constexpr int kKeptBytes = Config::kSpanM > 0 ? 64 * Config::kWarpsDown : 0;

 public:
  static constexpr int kBytes = kStripsBytes + kKeptBytes;

  static SATEEN_INLINE u32 kept(u32 tile, int row) {
    return tile + kStripsBytes + row / (kRows / Config::kWarpsDown) * 64;
  }

  /// Strips past the edge repeat the last one, since its positions are valid.
  static SATEEN_INLINE void copy(u32 to, const Arguments<Config>& args, int first_row, int step) {
#pragma unroll
    for (int round = 0; round < kStripsBytes; round += 16 * Config::kThreads) {
      const u32 at = round + 16 * threadIdx.x;
      if (at >= kStripsBytes) break;
      const u32 strip = min(first_row / 16 + int(at / kStripBytes), int(args.m - 1) / 16);
      const int within = at % kStripBytes;
      const int offset = within < kValueBytes
                             ? strip % 4 * kValueBytes + within
                             : 3 * kValueBytes + strip % 4 * kPositionBytes + within;
      const i64 cell = strip / 4 * args.sparse.steps + step;
      copy_async(to + at, args.a.data + cell * SparseLayout::cell_bytes(2) + offset, 16);
    }
    if (int(16 * threadIdx.x) < kKeptBytes) {
      const int row =
          min(first_row + int(threadIdx.x / 4) * (kRows / Config::kWarpsDown), int(args.m) - 1);
      copy_async(to + kStripsBytes + 16 * threadIdx.x,
                 kept_columns(args, row, step) + threadIdx.x % 4 * 16, 16);
    }
  }

  /// One half of the step for the strip at `row`. Returns the positions of the whole step.
  static SATEEN_INLINE u32 read(u32 (&fragment)[4], u32 tile, int row, int half) {
    const u32 strip = tile + row / 16 * kStripBytes;
    const int lane = lane_index();
    load_matrices(fragment,
                  strip + lane / 8 % 2 * 512 + (2 * half + lane / 16) * 128 + lane % 8 * 16);
    return load_shared_word(strip + kValueBytes + 4 * lane);
  }
};

}  // namespace sateen::kernels
