// One operand's tile in the float32 kernel, on its way from global memory through registers to
// shared memory.
#pragma once

#include "cuda/kernels/conv/patches.cuh"
#include "cuda/kernels/sparse/sparse_element.cuh"

namespace sateen::kernels {

/// In shared memory it is float32, [k][place], with rows placed so that a thread's next four are
/// one 16-byte load.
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
  SATEEN_INLINE FmaTile(const Arguments<Config>& args, const Position<Config>& tile) {
    const View<Config>& view = kIsA ? args.a : args.b;
    const i64 rows = kIsA ? args.m : args.n;
    k_stride_ = view.column_stride;
    constexpr int kGroup = Config::kWarpColumns;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int at = row_at(place(run));
      const int part = kIsA ? 0 : at / kGroup % Config::kParts;
      const i64 within =
          kIsA ? tile.row + at : tile.column + at / kGroup / Config::kParts * kGroup + at % kGroup;
      const i64 row = part * rows + min(within, rows - 1);
      if constexpr (!Config::kConv) {
        sparse_rows_[run] = view.batch_offset(tile) + row * view.row_stride;
        next_[run] = view.entry(tile) + row * view.row_stride + first_k(run) * k_stride_;
      } else if constexpr (kIsA) {
        patches_[run] = {args, tile, at};
      } else {
        next_[run] =
            view.data + row * view.row_stride + Tap{}.in_filter(args, tile.batch[kGroupAxis]);
      }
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
      } else if constexpr (Config::kConv) {
        const Tap tap = Tap::at(args, k + first_k(run));
        const char* from = nullptr;
        bool inside = first_k(run) < k_left;
        if constexpr (kIsA) inside &= patches_[run].find(args, tap, from);
        if constexpr (!kIsA) from = next_[run] + tap.in_filter(args, 0);
        read_run(run, from + tap.channel * k_stride_,
                 inside ? int(args.conv.channels) - tap.channel : 0);
      } else {
        read_run(run, next_[run], k_left - first_k(run));
        next_[run] += Config::kStep * k_stride_;
      }
    }
  }

  SATEEN_INLINE void write(float* shared) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      // With a power of two, one address and constant offsets serve all runs.
      float* const to = (kRows & (kRows - 1)) == 0
                            ? shared + offset(0, threadIdx.x) + offset(run, 0)
                            : shared + offset(run, threadIdx.x);
#pragma unroll
      for (int i = 0; i < 4; ++i) to[i * kPitch] = to_float<kType>(bits_[run][i]);
    }
  }

 private:
  /// Elements from the `count`th on are zero.
  SATEEN_INLINE void read_run(int run, const char* from, int count) {
    if constexpr (kVectors) {
      const uint4 v = count > 0 ? *reinterpret_cast<const uint4*>(from) : uint4{};
      bits_[run][0] = v.x;
      bits_[run][1] = v.y;
      bits_[run][2] = v.z;
      bits_[run][3] = v.w;
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        bits_[run][i] = i < count ? load_bits<kType>(from + i * k_stride_) : 0;
    }
  }

  // Neighbouring threads read neighbouring addresses: along the rows, or four runs along k.
  static SATEEN_INLINE int place(int run, u32 thread = threadIdx.x) {
    const u32 index = run * Config::kThreads + thread;
    return kTransposed ? index % kRows : index / 4 % kRows;
  }
  static SATEEN_INLINE int first_k(int run, u32 thread = threadIdx.x) {
    const u32 index = run * Config::kThreads + thread;
    return 4 * (kTransposed ? index / kRows : index / (4 * kRows) * 4 + index % 4);
  }
  static SATEEN_INLINE int offset(int run, u32 thread) {
    return first_k(run, thread) * kPitch + place(run, thread);
  }
  /// Lane 4g + q has a's rows g, g + 8, g + 16, g + 24, and b's rows 2q, 2q + 1, 2q + 8, 2q + 9.
  static SATEEN_INLINE int row_at(u32 place) {
    if constexpr (kIsA) return place / 32 * 32 + place % 4 * 8 + place / 4 % 8;
    return place / 16 * 16 + place / 2 % 2 * 8 + place / 4 % 4 * 2 + place % 2;
  }

  i64 k_stride_;
  const char* next_[kRuns];
  i64 sparse_rows_[kRuns];
  PatchReader<Config> patches_[kRuns];
  u32 bits_[kRuns][4];
};

}  // namespace sateen::kernels
