// The sparse kernel for a few tokens and for small problems, which are bound by memory or by
// latency. Nothing is staged: the sparse matrix is already in the order of the fragments, and b is
// gathered from where it lies, with any strides, through L1. A block's warps divide one tile's k.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/product/units.cuh"
#include "cuda/kernels/product/warp_sum.cuh"

namespace sateen::kernels {

template <class Config>
class GatherKernel {
  static constexpr int kFragments = Config::kFragments;
  static constexpr int kCellBytes = SparseLayout::cell_bytes(2);

  /// One step of the tile's rows, as this lane holds it.
  struct Step {
    u32 values[kFragments][2][4];
    u32 positions[kFragments];
    /// For each 8 gathered columns, this lane's two, a byte each.
    u32 columns[8];
  };

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const auto at = locate_unit<16 * kFragments, Config::kTokens>(args, blockIdx.x);
    const int splits = args.splits;
    const int steps = args.sparse.steps;
    int step = warp_index();

    // A constant weight's first step is read while the predecessor still runs.
    if (!args.constant_weight) wait_for_predecessor();
    Step next = read(args, at.row, step);
    wait_for_predecessor();
    Finisher<Config, 16> epilogue(args, 0);
    if (step == 0) epilogue.begin(at, Config::kTokens);

    Accumulators<Config> sums = {};
    for (; step < steps; step += splits) {
      const Step current = next;
      if (step + splits < steps) next = read(args, at.row, step + splits);
      multiply(sums, args, at, current, step);
    }
    if (splits > 1)
      add_warps(sums, reinterpret_cast<float4*>(shared_memory()), warp_index(), splits);
    if (warp_index() == 0) epilogue.finish(sums);
  }

 private:
  static SATEEN_INLINE Step read(const Arguments<Config>& args, u32 row, int step) {
    const char* cell = args.a.data + (i64(row / 64) * args.sparse.steps + step) * kCellBytes;
    const u32* values = reinterpret_cast<const u32*>(cell) + row % 64 * 16 + lane_index();
    const u32* positions = reinterpret_cast<const u32*>(cell + SparseLayout::value_bytes(2)) +
                           row % 64 * 2 + lane_index();
    Step s;
    const u16* columns =
        reinterpret_cast<const u16*>(kept_columns(args, row, step)) + lane_index() % 4;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      s.columns[i] = Config::kGathers ? columns[4 * i] : 0x0100 + 0x0202 * (lane_index() % 2);
    }
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      s.positions[f] = positions[32 * f];
#pragma unroll
      for (int i = 0; i < 8; ++i)
        s.values[f][i / 4][i % 4] = values[32 * (8 * f + i % 2 * 4 + i / 2)];
    }
    return s;
  }

  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, const Arguments<Config>& args,
                                     const Position<Config>& at, const Step& s, int step) {
    const int m = args.sparse.block_columns;
    const int first = (step * SparseLayout::kStepGroups + lane_index() / 2 % 2) * m;
    const int stride = args.b.column_stride;
    // Places past either edge repeat the last. Such tokens are never stored.
    const bool ragged = (step + 1) * SparseLayout::kStepGroups * m > int(args.k);
    int k[16];
    u32 past = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int column =
          first + i / 2 * 2 * m + int(__byte_perm(s.columns[i / 2], 0, 0x4440 + i % 2));
      k[i] = min(column, int(args.k) - 1);
      if (ragged) past |= u32(column != k[i]) << i;
    }
    u32 b[Config::kTokens / 8][2][4];
#pragma unroll
    for (int j = 0; j < Config::kTokens / 8; ++j) {
      const int token = min(at.column + 8 * j + lane_index() / 4, int(args.n) - 1);
      const char* row = args.b.entry(at) + token * args.b.row_stride;
      const auto element = [&](int i) {
        return load_bits<Config::kInput>(row + i64{k[i]} * stride);
      };
#pragma unroll
      for (int i = 0; i < 8; ++i)
        b[j][i / 4][i % 4] = __byte_perm(element(2 * i), element(2 * i + 1), 0x5410);
    }
    if (ragged) {
      // Such columns meet zeros, but an infinity times zero would be NaN.
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        for (auto& tokens : b)
          tokens[i / 8][i / 2 % 4] &= past >> i & 1 ? 0xffff0000u >> i % 2 * 16 : ~0u;
      }
    }
#pragma unroll
    for (int j = 0; j < Config::kTokens / 8; ++j) {
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        mma_sparse<Config::kInput, 0>(sums[f] + 4 * j, s.values[f][0], b[j][0], s.positions[f]);
        mma_sparse<Config::kInput, 1>(sums[f] + 4 * j, s.values[f][1], b[j][1], s.positions[f]);
      }
    }
  }
};

}  // namespace sateen::kernels
