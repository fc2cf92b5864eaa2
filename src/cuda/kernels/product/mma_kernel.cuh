// The tensor-core kernel for cards without wgmma, and for tf32: every warp copies with cp.async,
// several steps ahead, and multiplies with mma.sync or, for a sparse a, mma.sp. Blocks that share a
// multiprocessor overlap each other's epilogues.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/conv/patch_tile.cuh"
#include "cuda/kernels/product/shifted_tile.cuh"
#include "cuda/kernels/product/units.cuh"
#include "cuda/kernels/product/warp_sum.cuh"
#include "cuda/kernels/quant/code_tile.cuh"
#include "cuda/kernels/sparse/cell_tile.cuh"
#include "cuda/kernels/sparse/span_tile.cuh"

namespace sateen::kernels {

template <class Config>
class MmaKernel {
  static constexpr int kWarpRows = 16 * Config::kFragments;
  static constexpr int kColumns = Config::kWarpColumns;
  static constexpr int kTileRows = Config::kWarpsDown * kWarpRows;
  static constexpr int kTileColumns = Config::kWarpsAcross * kColumns;
  /// Warps that divide each step's four slices of k. They then make one tile together.
  static constexpr int kDeep = Config::kWarpsDeep;
  static_assert(kDeep == 1 || (kDeep == 4 && Config::kThreads == 128));
  static constexpr int kStages = Config::kStages;

  template <int kRows, bool kTransposed, bool kShifted>
  using Tile = typename Choose<kShifted, ShiftedTile<Config, kRows, kTransposed>,
                               AsyncTile<Config, kRows, kTransposed>>::Result;
  using DenseA = typename Choose<Config::kConv, PatchTile<Config, kTileRows>,
                                 Tile<kTileRows, Config::kTransposeA, Config::kShiftedA>>::Result;
  static constexpr bool kInCells = Config::kSparseA || Config::kCodesA;
  using Cells = typename Choose<Config::kCodesA, CodeTile<Config, kTileRows>,
                                CellTile<Config, kTileRows>>::Result;
  using TileA = typename Choose<kInCells, Cells, DenseA>::Result;
  using TileB = typename Choose<(Config::kSpanM > 0), SpanTile<Config, kTileColumns>,
                                Tile<kTileColumns, Config::kTransposeB, Config::kShiftedB>>::Result;
  using Epilogue = Finisher<Config, 16>;
  using Index = typename Config::Index;

  /// Whether each slice's fragments are read while the one before is multiplied, across the steps'
  /// barriers too. A stage is then refilled as soon as its last slice is in registers.
  static constexpr bool kReadsAhead = Config::kReadsAhead;
  static constexpr int kAhead = kReadsAhead ? kStages : kStages - 1;

  static constexpr int kStep = TileB::kStep;
  static constexpr int kPartsOfB = Config::kCodesA ? 1 : Config::kParts;
  static constexpr int kStageBytes = TileA::kBytes + kPartsOfB * TileB::kBytes;
  static_assert(kStages * kStageBytes == Config::kSharedBytes);
  // The epilogue's staging and the deep warps' sums reuse the stages.
  static_assert((kDeep - 1) * 32 * sizeof(Accumulators<Config>) <= Config::kSharedBytes);
  static_assert(Config::kThreads / 32 / kDeep * Epilogue::kWarpBytes <= Config::kSharedBytes);

  /// A warp's fragments for a quarter of a dense step.
  struct Slice {
    u32 a[Config::kFragments][4];
    u32 b[Config::kParts * kColumns / 16][4];
  };

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const u32 shared = shared_address(shared_memory());
    const int warp = warp_index() / kDeep;
    const int depth = warp_index() % kDeep;
    const int warp_row = warp / Config::kWarpsAcross * kWarpRows;
    const int warp_column = warp % Config::kWarpsAcross * kColumns;
    const Position<Config> at = locate_unit<kTileRows, kTileColumns>(args, blockIdx.x);
    const DenseA a = tile_of_a(args, at);
    const char* const entry = Config::kConv ? args.b.data : args.b.entry(at);
    const auto b = [&args, first = entry + at.column * args.b.row_stride](int part) {
      return TileB(args.b, first + part * args.n * args.b.row_stride, args.b_end);
    };
    // In gathered columns, if a is sparse.
    const Index length = Config::kGathers ? args.sparse.steps * kStep : args.k;
    Index copied = 0;
    // A constant sparse or quantised weight's first steps are copied while the predecessor still
    // runs.
    const Index early =
        kInCells && args.constant_weight ? min(length, Index((kStages - 1) * kStep)) : 0;
    const auto copy_next = [&](int stage) {
      // Copies of no bytes need no branch, and so can be issued between the products.
      if (const int k_left = remaining(length, copied);
          k_left > 0 || (kReadsAhead && !Config::kConv)) {
        const u32 to = shared + stage * kStageBytes;
        const int columns = remaining(args.n, at.column);
        i64 skip = copied * args.b.column_stride;
        if constexpr (kInCells) {
          if (copied >= early) Cells::copy(to, args, at.row, copied / kStep);
        } else if constexpr (Config::kConv) {
          skip = a.copy(to, args, copied);
        } else {
          a.copy(to, copied * args.a.column_stride, remaining(args.m, at.row), k_left);
        }
        if constexpr (Config::kGathers) {
          b(0).gather(to + TileA::kBytes, args, kept_columns(args, at.row, copied / kStep),
                      copied / kStep, columns);
        } else {
#pragma unroll
          for (int part = 0; part < kPartsOfB; ++part) {
            b(part).copy(to + TileA::kBytes + part * TileB::kBytes, skip, columns, k_left);
          }
        }
      }
      commit_copies();
      copied += kStep;
    };

    if constexpr (kInCells) {
#pragma unroll 1
      for (int step = 0; step * kStep < early; ++step)
        Cells::copy(shared + step * kStageBytes, args, at.row, step);
    }
    wait_for_predecessor();
#pragma unroll 1
    for (int stage = 0; stage < kAhead; ++stage) copy_next(stage);
    Position<Config> corner = at;
    corner.row += warp_row;
    corner.column += warp_column;
    Epilogue epilogue(args, shared + warp * Epilogue::kWarpBytes);
    if constexpr (!Epilogue::kStagesOperands) epilogue.begin(corner);
    Accumulators<Config> sums = {};
    int stage = 0;
    const auto read_slice = [&](auto& to, int slice) {
      read(to, a, b, shared + stage * kStageBytes, warp_row, warp_column, slice * kStep / 4);
    };
    Slice slices[2];
    if constexpr (kReadsAhead) {
      wait_for_copies<kStages - 1>();
      __syncthreads();
      read_slice(slices[0], 0);
    }
#pragma unroll 1
    for (Index k = 0; k < length; k += kStep) {
      const int current = stage;
      const int next = stage + 1 == kStages ? 0 : stage + 1;
      if constexpr (kReadsAhead) {
        static_for<4>([&](auto slice) {
          if constexpr (slice == 3) {
            wait_for_copies<kStages - 2>();
            __syncthreads();
            stage = next;
          }
          read_slice(slices[(slice + 1) % 2], (slice + 1) % 4);
          if constexpr (slice == 3) copy_next(current);
          multiply(sums, slices[slice % 2]);
        });
      } else {
        wait_for_copies<kStages - 2>();
        __syncthreads();
        // The first slice gives the tensor cores work while the copies are issued.
        const u32 tiles = shared + stage * kStageBytes;
        static_for<Config::kCodesA    ? 1
                   : Config::kSparseA ? 2
                                      : 4 / kDeep>([&](auto slice) {
          if constexpr (Config::kCodesA) {
            Cells::multiply(sums, tiles, warp_row, k / kStep,
                            [&](auto& two, int column, int first) {
                              b(0).template read<false>(two, tiles + Cells::kBytes,
                                                        warp_column + column, first);
                            });
          } else if constexpr (Config::kSparseA) {
            multiply_sparse<slice>(sums, b(0), tiles, warp_row, warp_column);
          } else {
            read_slice(slices[0], depth + slice);
            multiply(sums, slices[0]);
          }
          if constexpr (slice == 0) copy_next(current == 0 ? kStages - 1 : current - 1);
        });
        stage = next;
      }
    }
    if constexpr (kReadsAhead) wait_for_all_copies();
    __syncthreads();
    if constexpr (kDeep > 1) {
      add_warps(sums, reinterpret_cast<float4*>(shared_memory()), depth, kDeep);
      if (depth > 0) return;
    }

    if constexpr (Epilogue::kStagesOperands) epilogue.begin(corner);
    epilogue.finish(sums);
  }

 private:
  static SATEEN_INLINE DenseA tile_of_a(const Arguments<Config>& args, const Position<Config>& at) {
    if constexpr (Config::kConv) {
      return {args, at};
    } else {
      return {args.a, args.a.entry(at) + at.row * args.a.row_stride, args.a_end};
    }
  }

  template <int kHalf>
  static SATEEN_INLINE void multiply_sparse(Accumulators<Config>& sums, const TileB& tile_b,
                                            u32 tiles, int row, int column) {
    u32 a[Config::kFragments][4];
    u32 positions[Config::kFragments];
#pragma unroll
    for (int f = 0; f < Config::kFragments; ++f)
      positions[f] = Cells::read(a[f], tiles, row + 16 * f, kHalf);
    u32 gathered[8];
    if constexpr (Config::kSpanM > 0)
      TileB::offsets(gathered, tiles + Cells::kBytes, Cells::kept(tiles, row), column, kHalf);
#pragma unroll
    for (int j = 0; j < kColumns; j += 16) {
      u32 b[2][4];
      if constexpr (Config::kSpanM > 0) {
        TileB::read(b[0], gathered, j);
        TileB::read(b[1], gathered, j + 8);
      } else {
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          u32 two[4];
          tile_b.template read<false>(two, tiles + Cells::kBytes, column + j, 32 * kHalf + 16 * k);
#pragma unroll
          for (int i = 0; i < 4; ++i) b[i / 2][2 * k + i % 2] = two[i];
        }
      }
#pragma unroll
      for (int f = 0; f < Config::kFragments; ++f) {
        mma_sparse<Config::kInput, kHalf>(sums[f] + j / 2, a[f], b[0], positions[f]);
        mma_sparse<Config::kInput, kHalf>(sums[f] + j / 2 + 4, a[f], b[1], positions[f]);
      }
    }
  }

  static SATEEN_INLINE void read(Slice& slice, const DenseA& tile_a, const auto& tile_b, u32 tiles,
                                 int row, int column, int k) {
#pragma unroll
    for (int f = 0; f < Config::kFragments; ++f) {
      tile_a.template read<true>(slice.a[f], tiles, row + 16 * f, k);
    }
#pragma unroll
    for (int j = 0; j < Config::kParts * kColumns; j += 16) {
      tile_b(j / kColumns)
          .template read<false>(slice.b[j / 16],
                                tiles + TileA::kBytes + j / kColumns * TileB::kBytes,
                                column + j % kColumns, k);
    }
  }

  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, const Slice& slice) {
#pragma unroll
    for (int j = 0; j < Config::kParts * kColumns; j += 8) {
#pragma unroll
      for (int f = 0; f < Config::kFragments; ++f)
        mma<Config::kInput>(sums[f] + j / 2, slice.a[f], slice.b[j / 16] + j % 16 / 4);
    }
  }
};

}  // namespace sateen::kernels
