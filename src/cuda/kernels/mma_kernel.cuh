// The tensor-core kernel for cards without wgmma, and for tf32: every warp copies with cp.async,
// several steps ahead, and multiplies with mma.sync. Blocks that share a multiprocessor overlap
// each other's epilogues.
#pragma once

#include "finisher.cuh"
#include "shifted_tile.cuh"
#include "warp_sum.cuh"

namespace sateen::kernels {

/// sums (16x8) += a (16 rows by 32 bytes) @ b (8 rows by 32 bytes).T
template <Type kType>
SATEEN_INLINE void mma(float* sums, const u32* a, const u32* b) {
#define SATEEN_MMA(shape, types)                                             \
  asm("mma.sync.aligned." shape ".row.col.f32." types                        \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kType == Type::float32) SATEEN_MMA("m16n8k8", "tf32.tf32");
  if constexpr (kType == Type::float16) SATEEN_MMA("m16n8k16", "f16.f16");
  if constexpr (kType == Type::bfloat16) SATEEN_MMA("m16n8k16", "bf16.bf16");
#undef SATEEN_MMA
}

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
  using TileA = Tile<kTileRows, Config::kTransposeA, Config::kShiftedA>;
  using TileB = Tile<kTileColumns, Config::kTransposeB, Config::kShiftedB>;
  using Epilogue = Finisher<Config, 16>;
  using Index = typename Config::Index;

  static constexpr int kStep = TileA::kStep;
  static constexpr int kStageBytes = TileA::kBytes + Config::kParts * TileB::kBytes;
  static_assert(kStages * kStageBytes == Config::kSharedBytes);
  // The epilogue's staging and the deep warps' sums reuse the stages.
  static_assert((kDeep - 1) * 32 * sizeof(Accumulators<Config>) <= Config::kSharedBytes);
  static_assert(Config::kThreads / 32 / kDeep * Epilogue::kWarpBytes <= Config::kSharedBytes);

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const u32 shared = shared_address(shared_memory());
    const int warp = warp_index() / kDeep;
    const int depth = warp_index() % kDeep;
    const int warp_row = warp / Config::kWarpsAcross * kWarpRows;
    const int warp_column = warp % Config::kWarpsAcross * kColumns;
    Position<Config> at = args.template locate<kTileRows, kTileColumns>(blockIdx.x);
    const TileA a(args.a, args.a.entry(at) + at.row * args.a.row_stride, args.a_end);
    const auto b = [&args, first = args.b.entry(at) + at.column * args.b.row_stride](int part) {
      return TileB(args.b, first + part * args.n * args.b.row_stride, args.b_end);
    };
    Index copied = 0;
    const auto copy_next = [&](int stage) {
      if (const int k_left = remaining(args.k, copied); k_left > 0) {
        const u32 to = shared + stage * kStageBytes;
        a.copy(to, copied * args.a.column_stride, remaining(args.m, at.row), k_left);
#pragma unroll
        for (int part = 0; part < Config::kParts; ++part) {
          b(part).copy(to + TileA::kBytes + part * TileB::kBytes, copied * args.b.column_stride,
                       remaining(args.n, at.column), k_left);
        }
      }
      commit_copies();
      copied += kStep;
    };

    wait_for_predecessor();
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) copy_next(stage);
    Accumulators<Config> sums = {};
    int stage = 0;
#pragma unroll 1
    for (Index k = 0; k < Index(args.k); k += kStep) {
      wait_for_copies<kStages - 2>();
      __syncthreads();
      // The first slice gives the tensor cores work while the copies are issued.
      const u32 tiles = shared + stage * kStageBytes;
      multiply(sums, a, b, tiles, warp_row, warp_column, depth * kStep / 4);
      copy_next(stage == 0 ? kStages - 1 : stage - 1);
#pragma unroll
      for (int slice = 1; slice < 4 / kDeep; ++slice) {
        multiply(sums, a, b, tiles, warp_row, warp_column, slice * kStep / 4);
      }
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    __syncthreads();
    if constexpr (kDeep > 1) {
      add_warps(sums, reinterpret_cast<float4*>(shared_memory()), depth, kDeep);
      if (depth > 0) return;
    }

    at.row += warp_row;
    at.column += warp_column;
    Epilogue epilogue(args, shared + warp * Epilogue::kWarpBytes);
    epilogue.begin(at);
    epilogue.finish(sums);
  }

 private:
  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, const TileA& tile_a,
                                     const auto& tile_b, u32 tiles, int row, int column, int k) {
    u32 a[Config::kFragments][4];
#pragma unroll
    for (int f = 0; f < Config::kFragments; ++f) {
      tile_a.template read<true>(a[f], tiles, row + 16 * f, k);
    }
#pragma unroll
    for (int j = 0; j < Config::kParts * kColumns; j += 16) {
      u32 b[4];
      tile_b(j / kColumns)
          .template read<false>(b, tiles + TileA::kBytes + j / kColumns * TileB::kBytes,
                                column + j % kColumns, k);
#pragma unroll
      for (int f = 0; f < Config::kFragments; ++f) {
        mma<Config::kInput>(sums[f] + j / 2, a[f], b);
        mma<Config::kInput>(sums[f] + j / 2 + 4, a[f], b + 2);
      }
    }
  }
};

}  // namespace sateen::kernels
