// The kernel for products too small or too thin for a tile: huge batches of tiny matrices, and
// matrices times a few vectors. It reads any type and strides in place, straight into registers.
//
// A unit is kRows by kWarpColumns sums. `splits` threads divide its k; they are neighbours if that
// makes their reads contiguous, and otherwise neighbours take neighbouring units.
#pragma once

#include "cuda/kernels/common/element_finisher.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

template <class Config>
class DirectKernel {
  using Index = typename Config::Index;
  static constexpr Type kType = Config::kInput;
  static constexpr int kRows = Config::kRows;
  static constexpr int kColumns = Config::kWarpColumns;
  static constexpr int kParts = Config::kParts;
  static constexpr int kUnroll = Config::kUnroll;
  using Sums = float[kRows][kColumns][kParts];

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const u32 splits = args.splits;
    const u32 per_block = blockDim.x / splits;
    // The threads of a unit are `apart` apart.
    const u32 apart = Config::kAlongK ? 1 : per_block;
    const u32 split = threadIdx.x / apart % splits;
    const u32 slot = Config::kAlongK ? threadIdx.x / splits : threadIdx.x % per_block;

    for (Index first = Index(blockIdx.x) * per_block; first < Index(args.units);
         first += Index(gridDim.x) * per_block) {
      const bool exists = first + slot < Index(args.units);
      const auto at = locate_unit<kRows, kColumns>(args, exists ? first + slot : first);
      wait_for_predecessor();
      Sums sums = {};
      if (exists) multiply(sums, args, at, split, splits);
      if (splits > 1) add_splits(sums, apart, splits, split);
      if (exists && split == 0) finish(sums, args, at);
    }
  }

 private:
  /// Rows past the edge repeat the last one; their sums are never stored.
  static SATEEN_INLINE void multiply(Sums& sums, const Arguments<Config>& args,
                                     const Position<Config>& at, Index k, int splits) {
    const char* a[kRows];
    const char* b[kColumns];
    const auto start = [&](const View<Config>& view, Index row, i64 rows) {
      return view.entry(at) + min(row, Index(rows) - 1) * view.row_stride + k * view.column_stride;
    };
#pragma unroll
    for (int i = 0; i < kRows; ++i) a[i] = start(args.a, at.row + i, args.m);
#pragma unroll
    for (int j = 0; j < kColumns; ++j) b[j] = start(args.b, at.column + j, args.n);

    // All of a round's loads are issued before any is used.
    for (; k < Index(args.k); k += kUnroll * splits) {
      u32 left[kUnroll][kRows];
      u32 right[kUnroll][kColumns][kParts];
#pragma unroll
      for (int u = 0; u < kUnroll; ++u) {
        const auto read = [inside = k + u * splits < Index(args.k)](const char* address) {
          return inside ? load_bits<kType>(address) : 0;
        };
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          left[u][i] = read(a[i]);
          a[i] += splits * args.a.column_stride;
        }
#pragma unroll
        for (int j = 0; j < kColumns; ++j) {
#pragma unroll
          for (int part = 0; part < kParts; ++part) {
            right[u][j][part] = read(b[j] + part * args.n * args.b.row_stride);
          }
          b[j] += splits * args.b.column_stride;
        }
      }
#pragma unroll
      for (int u = 0; u < kUnroll; ++u) {
#pragma unroll
        for (int e = 0; e < kRows * kColumns * kParts; ++e) {
          const int i = e / kParts / kColumns, j = e / kParts % kColumns, part = e % kParts;
          sums[i][j][part] = fmaf(to_float<kType>(left[u][i]), to_float<kType>(right[u][j][part]),
                                  sums[i][j][part]);
        }
      }
    }
  }

  /// Leaves the totals in each unit's first thread: shuffles within a warp, then shared memory.
  static SATEEN_INLINE void add_splits(Sums& sums, u32 apart, u32 splits, u32 split) {
    constexpr int kCount = sizeof(Sums) / sizeof(float);
    float* const flat = sums[0][0];
    u32 bit = apart;
    for (; bit < apart * splits && bit < 32; bit *= 2) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) flat[i] += __shfl_xor_sync(~0u, flat[i], bit);
    }
    if (bit == apart * splits) return;
    float* const mine = reinterpret_cast<float*>(shared_memory()) + threadIdx.x;
#pragma unroll
    for (int i = 0; i < kCount; ++i) mine[i * Config::kThreads] = flat[i];
    __syncthreads();
    for (u32 other = bit; split == 0 && other < apart * splits; other += bit) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) flat[i] += mine[i * Config::kThreads + other];
    }
    __syncthreads();
  }

  static SATEEN_INLINE void finish(const Sums& sums, const Arguments<Config>& args,
                                   const Position<Config>& at) {
#pragma unroll
    for (int e = 0; e < kRows * kColumns; ++e) {
      Position<Config> element[] = {at};
      element->row += e / kColumns;
      element->column += e % kColumns;
      if (element->row >= Index(args.m) || element->column >= Index(args.n)) continue;
      finish_elements<1>(
          args, element, [](auto...) { return true; },
          [&](int, int) { return sums[e / kColumns][e % kColumns]; });
    }
  }
};

}  // namespace sateen::kernels
