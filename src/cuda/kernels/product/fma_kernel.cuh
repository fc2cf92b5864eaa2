// The register-tiled kernel on the ordinary float32 units: IEEE sums, any type, any strides, any
// GPU. Its accumulators have the tensor cores' layout, so that it shares their epilogue.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/product/fma_tile.cuh"
#include "cuda/kernels/product/units.cuh"
#include "cuda/kernels/product/warp_sum.cuh"

namespace sateen::kernels {

template <class Config>
class FmaKernel {
  static constexpr int kWarpRows = 16 * Config::kFragments;
  static constexpr int kTileRows = Config::kWarpsDown * kWarpRows;
  static constexpr int kTileColumns = Config::kWarpsAcross * Config::kWarpColumns;
  /// Warps that divide each step's k. They then make one tile together.
  static constexpr int kDeep = Config::kWarpsDeep;
  static constexpr int kWarpStep = Config::kStep / kDeep;

  using TileA = FmaTile<Config, kTileRows, true>;
  using TileB = FmaTile<Config, Config::kParts * kTileColumns, false>;
  using Epilogue = Finisher<Config, 16>;

  static constexpr int kStageFloats = TileA::kFloats + TileB::kFloats;
  static_assert(2 * kStageFloats * sizeof(float) == Config::kSharedBytes);
  static_assert((kDeep - 1) * 32 * sizeof(Accumulators<Config>) <= Config::kSharedBytes);
  static_assert(Epilogue::kWarpBytes == 0);

  /// A thread's values at one k.
  struct Factors {
    float rows[kWarpRows / 8];
    float columns[Config::kParts * Config::kWarpColumns / 4];
  };

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    using Index = typename Config::Index;
    float* const shared = reinterpret_cast<float*>(shared_memory());
    const int depth = warp_index() % kDeep;
    const int warp_row = warp_index() / kDeep / Config::kWarpsAcross * kWarpRows;
    const int warp_column = warp_index() / kDeep % Config::kWarpsAcross * Config::kWarpColumns;
    Epilogue epilogue(args, 0);
    wait_for_predecessor();

    for (Index unit = blockIdx.x; unit < Index(args.units); unit += gridDim.x) {
      Position<Config> at = locate_unit<kTileRows, kTileColumns>(args, unit);
      TileA a(args, at);
      TileB b(args, at);
      const auto refill = [&](int stage, Index next) {
        a.write(shared + stage * kStageFloats);
        b.write(shared + stage * kStageFloats + TileA::kFloats);
        a.read(args, next);
        b.read(args, next);
      };
      const auto read = [&](Factors& to, int stage, int k) {
        const float* const tiles = shared + stage * kStageFloats;
        const int first = depth * kWarpStep;
        read_fours<32>(to.rows, tiles + first * TileA::kPitch + warp_row + lane_index() / 4 * 4,
                       k * TileA::kPitch);
        read_fours<16>(to.columns,
                       tiles + TileA::kFloats + first * TileB::kPitch +
                           Config::kParts * warp_column + lane_index() % 4 * 4,
                       k * TileB::kPitch);
      };
      a.read(args, 0);
      b.read(args, 0);
      refill(0, Config::kStep);
      __syncthreads();

      // While one stage is multiplied, the next step goes from registers to the other. The barrier
      // comes just after, so that the assembler cannot put off the loads of the step after that,
      // and before the last products, which cover the first reads of the new stage.
      Accumulators<Config> sums = {};
      Factors factors[2];
      int stage = 0;
      read(factors[0], stage, 0);
      for (Index first = 0; first < Index(args.k); first += Config::kStep) {
#pragma unroll
        for (int k = 0; k < kWarpStep; ++k) {
          if (k == kWarpStep - 4) refill(stage ^ 1, first + 2 * Config::kStep);
          if (k == kWarpStep - 1) {
            __syncthreads();
            stage ^= 1;
          }
          read(factors[(k + 1) % 2], stage, (k + 1) % kWarpStep);
          multiply(sums, factors[k % 2]);
        }
      }
      // Sums that went straight to a store would be tied to its pairs of registers, and so to
      // banks.
#pragma unroll
      for (auto& strip : sums) {
#pragma unroll
        for (float& sum : strip) sum = __fadd_rn(sum, 0);
      }
      if constexpr (kDeep > 1) {
        __syncthreads();
        add_warps(sums, reinterpret_cast<float4*>(shared), depth, kDeep);
      }

      at.row += warp_row;
      at.column += warp_column;
      if (depth == 0) {
        epilogue.begin(at);
        epilogue.finish(sums);
      }
      __syncthreads();
    }
  }

 private:
  /// Down one column and up the next, so that every product shares a factor with the one before. It
  /// then reads only two registers, which the assembler can keep in different banks.
  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, const Factors& factors) {
    constexpr int kRows = kWarpRows / 8;
#pragma unroll
    for (int e = 0; e < kRows * Config::kParts * Config::kWarpColumns / 4; ++e) {
      const int j = e / kRows, i = j % 2 == 0 ? e % kRows : kRows - 1 - e % kRows;
      float& sum = sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
      sum = fmaf(factors.rows[i], factors.columns[j], sum);
    }
  }

  /// `skip` is a constant, which becomes part of the instruction.
  template <int kStride, int kCount>
  static SATEEN_INLINE void read_fours(float (&values)[kCount], const float* from, int skip) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const uint4 four = load_shared_vector(shared_address(from) + 4 * skip + i * kStride);
      values[i] = __uint_as_float(four.x);
      values[i + 1] = __uint_as_float(four.y);
      values[i + 2] = __uint_as_float(four.z);
      values[i + 3] = __uint_as_float(four.w);
    }
  }
};

}  // namespace sateen::kernels
