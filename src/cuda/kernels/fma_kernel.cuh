// The register-tiled kernel on the ordinary float32 units: IEEE sums, any type, any strides, any
// GPU. Its accumulators have the tensor cores' layout, so that it shares their epilogue.
#pragma once

#include "finisher.cuh"
#include "sparse_element.cuh"

namespace sateen::kernels {

/// One operand's tile, on its way from global memory through registers to shared memory. There it
/// is float32, [k][place], with rows placed so that a thread's next four are one 16-byte load.
template <class Config, int kRows, bool kIsA>
class FmaTile {
  static constexpr Type kType = Config::kInput;
  static constexpr bool kTransposed = kIsA ? Config::kTransposeA : Config::kTransposeB;
  static constexpr bool kVectors = kIsA ? Config::kVectorsA : Config::kVectorsB;
  /// A sparse operand is expanded on its way in.
  static constexpr bool kSparse = kIsA ? Config::kSparseA : Config::kSparseB;
  static constexpr int kRunsPerRow = Config::kStep / 4;
  /// A run is four elements along k.
  static constexpr int kRuns = kRows * kRunsPerRow / Config::kThreads;
  static_assert(kRuns * Config::kThreads == kRows * kRunsPerRow);

 public:
  /// The padding spreads a warp's transposing stores over the banks.
  static constexpr int kPitch = kRows + 4;
  static constexpr int kFloats = Config::kStep * kPitch;

  /// Rows past the edge repeat the last one; their sums are never stored. In b, each warp's rows of
  /// all the parts lie together.
  SATEEN_INLINE FmaTile(const View<Config>& view, const Position<Config>& tile, i64 rows)
      : k_stride_(view.column_stride) {
    constexpr int kGroup = Config::kWarpColumns;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int at = row_at(place(run));
      const int part = kIsA ? 0 : at / kGroup % Config::kParts;
      const i64 within =
          kIsA ? tile.row + at : tile.column + at / kGroup / Config::kParts * kGroup + at % kGroup;
      const i64 row = part * rows + min(within, rows - 1);
      sparse_rows_[run] = view.batch_offset(tile) + row * view.row_stride;
      next_[run] = view.entry(tile) + row * view.row_stride + first_k(run) * k_stride_;
    }
  }

  SATEEN_INLINE void read(const Arguments<Config>& args, typename Config::Index k) {
    using Unsigned = typename Config::UnsignedIndex;
    const int k_left = remaining(args.k, k);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if constexpr (kSparse) {
        const Unsigned m = args.sparse.block_columns;
        Unsigned group = (k + first_k(run)) / m;
        u32 within = (k + first_k(run)) % m;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          bits_[run][i] = first_k(run) + i < k_left
                              ? sparse_element<kType>((kIsA ? args.a : args.b).data, args.sparse,
                                                      sparse_rows_[run], group, within)
                                    .bits
                              : 0;
          if (++within == m) within = 0, ++group;
        }
      } else if constexpr (kVectors) {
        const uint4 v =
            first_k(run) < k_left ? *reinterpret_cast<const uint4*>(next_[run]) : uint4{};
        bits_[run][0] = v.x;
        bits_[run][1] = v.y;
        bits_[run][2] = v.z;
        bits_[run][3] = v.w;
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const char* element = next_[run] + i * k_stride_;
          bits_[run][i] = first_k(run) + i < k_left ? load_bits<kType>(element) : 0;
        }
      }
      next_[run] += Config::kStep * k_stride_;
    }
  }

  SATEEN_INLINE void write(float* shared) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        shared[(first_k(run) + i) * kPitch + place(run)] = to_float<kType>(bits_[run][i]);
      }
    }
  }

 private:
  // Neighbouring threads read neighbouring addresses.
  static SATEEN_INLINE int place(int run) {
    const u32 index = run * Config::kThreads + threadIdx.x;
    return kTransposed ? index % kRows : index / kRunsPerRow;
  }
  static SATEEN_INLINE int first_k(int run) {
    const u32 index = run * Config::kThreads + threadIdx.x;
    return 4 * (kTransposed ? index / kRows : index % kRunsPerRow);
  }
  /// Lane 4g + q has a's rows g, g + 8, g + 16, g + 24, and b's rows 2q, 2q + 1, 2q + 8, 2q + 9.
  static SATEEN_INLINE int row_at(u32 place) {
    if constexpr (kIsA) return place / 32 * 32 + place % 4 * 8 + place / 4 % 8;
    return place / 16 * 16 + place / 2 % 2 * 8 + place / 4 % 4 * 2 + place % 2;
  }

  i64 k_stride_;
  const char* next_[kRuns];
  i64 sparse_rows_[kRuns];
  u32 bits_[kRuns][4];
};

template <class Config>
class FmaKernel {
  static constexpr int kWarpRows = 16 * Config::kFragments;
  static constexpr int kTileRows = Config::kWarpsDown * kWarpRows;
  static constexpr int kTileColumns = Config::kWarpsAcross * Config::kWarpColumns;

  using TileA = FmaTile<Config, kTileRows, true>;
  using TileB = FmaTile<Config, Config::kParts * kTileColumns, false>;
  using Epilogue = Finisher<Config, 16>;

  static constexpr int kStageFloats = TileA::kFloats + TileB::kFloats;
  static_assert(2 * kStageFloats * sizeof(float) == Config::kSharedBytes);
  static_assert(Epilogue::kWarpBytes == 0);

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    using Index = typename Config::Index;
    float* const shared = reinterpret_cast<float*>(shared_memory());
    const int warp_row = warp_index() / Config::kWarpsAcross * kWarpRows;
    const int warp_column = warp_index() % Config::kWarpsAcross * Config::kWarpColumns;
    Epilogue epilogue(args, 0);
    wait_for_predecessor();

    for (Index unit = blockIdx.x; unit < Index(args.units); unit += gridDim.x) {
      Position<Config> at = args.template locate<kTileRows, kTileColumns>(unit);
      TileA a(args.a, at, args.m);
      TileB b(args.b, at, args.n);
      a.read(args, 0);
      b.read(args, 0);

      // Two stages: while one is multiplied, the next is on its way to the other.
      Accumulators<Config> sums = {};
      int stage = 0;
      for (Index k = 0; k < Index(args.k); k += Config::kStep, stage ^= 1) {
        float* const tiles = shared + stage * kStageFloats;
        a.write(tiles);
        b.write(tiles + TileA::kFloats);
        __syncthreads();
        a.read(args, k + Config::kStep);
        b.read(args, k + Config::kStep);
        multiply(sums, tiles + warp_row + lane_index() / 4 * 4,
                 tiles + TileA::kFloats + Config::kParts * warp_column + lane_index() % 4 * 4);
      }

      at.row += warp_row;
      at.column += warp_column;
      epilogue.begin(at);
      epilogue.finish(sums);
      __syncthreads();
    }
  }

 private:
  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, const float* a, const float* b) {
#pragma unroll
    for (int k = 0; k < Config::kStep; ++k) {
      float rows[kWarpRows / 8];
      float columns[Config::kParts * Config::kWarpColumns / 4];
      read_fours<32>(rows, a + k * TileA::kPitch);
      read_fours<16>(columns, b + k * TileB::kPitch);
#pragma unroll
      for (int i = 0; i < kWarpRows / 8; ++i) {
#pragma unroll
        for (int j = 0; j < Config::kParts * Config::kWarpColumns / 4; ++j) {
          float& sum = sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
          sum = fmaf(rows[i], columns[j], sum);
        }
      }
    }
  }

  template <int kStride, int kCount>
  static SATEEN_INLINE void read_fours(float (&values)[kCount], const float* from) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const float4 four = *reinterpret_cast<const float4*>(from + i / 4 * kStride);
      values[i] = four.x;
      values[i + 1] = four.y;
      values[i + 2] = four.z;
      values[i + 3] = four.w;
    }
  }
};

}  // namespace sateen::kernels
