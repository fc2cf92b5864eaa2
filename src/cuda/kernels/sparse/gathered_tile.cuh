// A transposed TmaTile whose 64 lines are the kept columns of a block of sparse rows.
#pragma once

#include "cuda/kernels/product/tma_tile.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

/// With b feature-major the gather is a copy of whole lines, by the producer's 128 threads. Each
/// eight of them take one group's four lines, 128 bytes at a time.
///
/// A producer warp has nothing to hide its own latencies behind, so the length of `copy` bounds the
/// whole kernel. All that it can is therefore worked out once, and held in registers.
template <class Config>
class GatheredLines {
 public:
  SATEEN_INLINE GatheredLines(const Arguments<Config>& args, const char* b,
                              typename Config::Index token, int first_step)
      : args_(args),
        tokens_(opaque(b + 2 * (token + 8 * piece()))),
        left_(int(args.n) - token - 8 * piece()),
        block_((first_step * kGroups + group()) * int(args.sparse.block_columns)) {}

  /// This thread's, within a step and within a line.
  static SATEEN_INLINE u32 group() { return threadIdx.x % 128 / 8; }
  static SATEEN_INLINE int piece() { return threadIdx.x % 8; }

  /// For consecutive steps, from the first. `kept` is the four columns of this thread's group.
  SATEEN_INLINE void copy(u32 to, u32 kept) {
    to += swizzle<128>(4 * group() * 128 + 16 * piece());
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 column = block_ + __byte_perm(kept, 0, 0x4440 + i);
      const char* from = opaque(tokens_ + u64{column} * u32(args_.b.column_stride));
      const int bytes = column < u32(args_.k) ? 16 : 0;
#pragma unroll
      for (int run = 0; run < Config::kWarpColumns; run += 64) {
        if (run < left_) copy_async((to ^ 16 * i) + 128 * (i + run), from + 2 * run, bytes);
      }
    }
    block_ += kGroups * int(args_.sparse.block_columns);
  }

 private:
  static constexpr int kGroups = SparseLayout::kStepGroups;

  const Arguments<Config>& args_;
  const char* tokens_;
  int left_;
  u32 block_;
};

/// Reads the kept columns a step ahead of their lines.
template <class Config>
class GatheredTile {
  using Lines = GatheredLines<Config>;
  static constexpr int kGroups = SparseLayout::kStepGroups;

 public:
  SATEEN_INLINE GatheredTile(const Arguments<Config>& args, const Position<Config>& tile,
                             int first_step)
      : args_(args),
        kept_(opaque(kept_columns(args, tile.row, first_step) + 4 * Lines::group())),
        lines_(args, args.b.entry(tile), tile.column, first_step) {
    // A matrix that gathers is constant, so this need not wait for the predecessor.
    next_ = load_bits<Type::float32>(kept_);
    if (first_step + 2 * Lines::piece() < int(args.sparse.steps))
      prefetch_line(kept_ + 128 * Lines::piece());
  }

  SATEEN_INLINE int bytes() const { return 0; }

  /// For consecutive steps, from the first.
  SATEEN_INLINE void load(u32 to, int k, Barrier full) {
    const u32 kept = next_;
    if (k / kStep + 4 < int(args_.sparse.steps)) {
      prefetch_to_l1(kept_ + 16 * kGroups);
    }
    if (k / kStep + 1 < int(args_.sparse.steps)) kept_ += 4 * kGroups;
    asm volatile("ld.global" SATEEN_WIDE_FETCH ".b32 %0, [%1];" : "=r"(next_) : "l"(kept_));
    lines_.copy(to, kept);
    full.arrive_after_copies();
  }

 private:
  const Arguments<Config>& args_;
  const char* kept_;
  Lines lines_;
  u32 next_;
};

}  // namespace sateen::kernels
