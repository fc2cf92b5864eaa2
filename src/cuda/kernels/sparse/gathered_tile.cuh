// A transposed TmaTile whose 64 lines are the kept columns of a block of sparse rows.
#pragma once

#include "cuda/kernels/product/tma_tile.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

/// With b feature-major the gather is a copy of whole lines, by the producer's 128 threads. Each
/// eight of them take one group's four lines, 128 bytes at a time.
///
/// A producer warp has nothing to hide its own latencies behind, so the length of `load` bounds the
/// whole kernel. All that it can is therefore worked out once, and held in registers.
template <class Config>
class GatheredTile {
  static constexpr int kColumns = Config::kWarpColumns;
  static constexpr int kGroups = SparseLayout::kStepGroups;

 public:
  SATEEN_INLINE GatheredTile(const Arguments<Config>& args, const Position<Config>& tile,
                             int first_step)
      : args_(args),
        kept_(opaque(kept_columns(args, tile.row, first_step) + 4 * group())),
        tokens_(opaque(args.b.entry(tile) + 2 * (tile.column + 8 * piece()))),
        left_(int(args.n) - tile.column - 8 * piece()),
        block_((first_step * kGroups + group()) * int(args.sparse.block_columns)) {
    // A matrix that gathers is constant, so this need not wait for the predecessor.
    next_ = load_bits<Type::float32>(kept_);
    if (first_step + 2 * piece() < int(args.sparse.steps)) prefetch_line(kept_ + 128 * piece());
  }

  SATEEN_INLINE int bytes() const { return 0; }

  /// For consecutive steps, from the first.
  SATEEN_INLINE void load(u32 to, int k, Barrier full) {
    u32 columns[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) columns[i] = block_ + __byte_perm(next_, 0, 0x4440 + i);
    block_ += kGroups * int(args_.sparse.block_columns);
    if (k / kStep + 4 < int(args_.sparse.steps)) {
      prefetch_to_l1(kept_ + 16 * kGroups);
    }
    if (k / kStep + 1 < int(args_.sparse.steps)) kept_ += 4 * kGroups;
    asm volatile("ld.global" SATEEN_WIDE_FETCH ".b32 %0, [%1];" : "=r"(next_) : "l"(kept_));

    to += swizzle<128>(4 * group() * 128 + 16 * piece());
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const char* from = opaque(tokens_ + u64{columns[i]} * u32(args_.b.column_stride));
      const int bytes = columns[i] < u32(args_.k) ? 16 : 0;
#pragma unroll
      for (int run = 0; run < kColumns; run += 64) {
        if (run < left_) copy_async((to ^ 16 * i) + 128 * (i + run), from + 2 * run, bytes);
      }
    }
    full.arrive_after_copies();
  }

 private:
  static SATEEN_INLINE u32 group() { return threadIdx.x % 128 / 8; }
  static SATEEN_INLINE int piece() { return threadIdx.x % 8; }

  const Arguments<Config>& args_;
  const char* kept_;
  const char* tokens_;
  int left_;
  u32 block_;
  u32 next_;
};

}  // namespace sateen::kernels
