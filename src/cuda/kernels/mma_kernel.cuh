// The tensor-core kernel for cards without wgmma, and for tf32: every warp copies with cp.async,
// several steps ahead, and multiplies with mma.sync. Blocks that share a multiprocessor overlap
// each other's epilogues.
#pragma once

#include "async_tile.cuh"
#include "finisher.cuh"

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
  static constexpr int kStages = Config::kStages;

  using TileA = AsyncTile<Config, kTileRows, Config::kTransposeA>;
  using TileB = AsyncTile<Config, kTileColumns, Config::kTransposeB>;
  using Epilogue = Finisher<Config, 16>;
  using Index = typename Config::Index;

  static constexpr int kStep = TileA::kStep;
  static constexpr int kStageBytes = TileA::kBytes + Config::kParts * TileB::kBytes;
  static_assert(kStages * kStageBytes == Config::kSharedBytes);
  // The epilogue's staging reuses the stages.
  static_assert(Config::kThreads / 32 * Epilogue::kWarpBytes <= Config::kSharedBytes);

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const u32 shared = shared_address(shared_memory());
    const int warp_row = warp_index() / Config::kWarpsAcross * kWarpRows;
    const int warp_column = warp_index() % Config::kWarpsAcross * kColumns;
    Position<Config> at = args.template locate<kTileRows, kTileColumns>(blockIdx.x);
    const char* a = args.a.entry(at) + at.row * args.a.row_stride;
    const char* b = args.b.entry(at) + at.column * args.b.row_stride;
    Index copied = 0;
    const auto copy_next = [&](int stage) {
      if (const int k_left = remaining(args.k, copied); k_left > 0) {
        const u32 to = shared + stage * kStageBytes;
        TileA::copy(to, args.a, a, remaining(args.m, at.row), k_left);
#pragma unroll
        for (int part = 0; part < Config::kParts; ++part) {
          TileB::copy(to + TileA::kBytes + part * TileB::kBytes, args.b,
                      b + part * args.n * args.b.row_stride, remaining(args.n, at.column), k_left);
        }
      }
      commit_copies();
      copied += kStep;
      a += kStep * args.a.column_stride;
      b += kStep * args.b.column_stride;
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
      multiply(sums, tiles, warp_row, warp_column, 0);
      copy_next(stage == 0 ? kStages - 1 : stage - 1);
#pragma unroll
      for (int slice = 1; slice < 4; ++slice) {
        multiply(sums, tiles, warp_row, warp_column, slice * kStep / 4);
      }
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    __syncthreads();

    at.row += warp_row;
    at.column += warp_column;
    Epilogue epilogue(args, shared + warp_index() * Epilogue::kWarpBytes);
    epilogue.begin(at);
    epilogue.finish(sums);
  }

 private:
  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, u32 tiles, int row, int column,
                                     int k) {
    u32 a[Config::kFragments][4];
#pragma unroll
    for (int f = 0; f < Config::kFragments; ++f) {
      TileA::template read<true>(a[f], tiles, row + 16 * f, k);
    }
#pragma unroll
    for (int j = 0; j < Config::kParts * kColumns; j += 16) {
      u32 b[4];
      TileB::template read<false>(b, tiles + TileA::kBytes + j / kColumns * TileB::kBytes,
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
