// A transposed TmaTile whose 64 lines are the kept columns of a block of sparse rows.
#pragma once

#include "arguments.cuh"
#include "tma_tile.cuh"

namespace sateen::kernels {

/// With b feature-major the gather is a copy of whole lines, by the producer's 128 threads. Each
/// eight of them take one group's four lines, 128 bytes at a time.
template <class Config>
class GatheredTile {
  static constexpr int kColumns = Config::kWarpColumns;

 public:
  SATEEN_INLINE GatheredTile(const Arguments<Config>& args, const Position<Config>& tile,
                             int first_step)
      : args_(args),
        kept_(reinterpret_cast<const u32*>(args.kept_columns(tile.row, 0)) + group()),
        tokens_(args.b.entry(tile) + 2 * (tile.column + 8 * piece())),
        left_(int(args.n) - tile.column - 8 * piece()),
        first_step_(first_step) {
    // A matrix that gathers is constant, so this need not wait for the predecessor.
    next_ = read_kept(first_step);
  }

  SATEEN_INLINE int bytes() const { return 0; }

  /// For consecutive steps, from the first.
  SATEEN_INLINE void load(u32 to, int k, Barrier full) {
    const int step = k / kStep;
    // The eight threads read the kept columns of eight steps, one round ahead of their use.
    const int turn = (step - first_step_) % 8;
    if (turn == 0) {
      current_ = next_;
      next_ = read_kept(step + 8);
    }
    const u32 kept = __shfl_sync(~0u, current_, turn, 8);
    const int block =
        (step * SparseLayout::kStepGroups + group()) * int(args_.sparse.block_columns);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Columns past the edge meet zeros, so any of b's will do.
      const u32 column = min(block + int(kept >> 8 * i & 255), int(args_.k) - 1);
      const char* from = tokens_ + u64{column} * u32(args_.b.column_stride);
      const u32 line = to + swizzle<128>((4 * group() + i) * 128 + 16 * piece());
#pragma unroll
      for (int run = 0; run < kColumns; run += 64) {
        if (run < left_) copy_async(line + run * 128, from + 2 * run, 16);
      }
    }
    full.arrive_after_copies();
  }

 private:
  static SATEEN_INLINE int group() { return threadIdx.x % 128 / 8; }
  static SATEEN_INLINE int piece() { return threadIdx.x % 8; }
  SATEEN_INLINE u32 read_kept(int step) const {
    return kept_[min(step + piece(), int(args_.sparse.steps) - 1) * SparseLayout::kStepGroups];
  }

  const Arguments<Config>& args_;
  const u32* kept_;
  const char* tokens_;
  int left_;
  int first_step_;
  u32 current_ = 0;
  u32 next_ = 0;
};

}  // namespace sateen::kernels
