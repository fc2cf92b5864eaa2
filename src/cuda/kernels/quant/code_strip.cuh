// A strip of a quantised weight, for strip_kernel.cuh: a quarter of each of its cells.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/quant/fragment_decoder.cuh"

namespace sateen::kernels {

template <class Config>
class CodeStrip {
  using Decoder = FragmentDecoder<Config, 32>;
  static constexpr CodeLayout kLayout = kLayoutOf<Config>;
  static constexpr int kHalfBytes = kLayout.half_bytes() / 4;

 public:
  static constexpr int kBytes = kLayout.cell_bytes() / 4;

  SATEEN_INLINE CodeStrip(const Arguments<Config>& args, u32 row) : strip_(row / kSlabRows % 4) {
    const u32 steps = (u32(args.k) + CodeLayout::kColumns - 1) / CodeLayout::kColumns;
    const u64 across = u64{steps} * kLayout.cell_bytes();
    cells_ = args.a.data + row / CodeLayout::kRows * across;
    part_bytes_ = u32(args.m) / CodeLayout::kRows * across;
  }

  /// Each array of a cell is made of four equal shares, one for each strip.
  SATEEN_INLINE void copy(u32 to, int part, int step) const {
    const char* const cell = cells_ + part * part_bytes_ + u64{u32(step)} * kLayout.cell_bytes();
    const auto copy_arrays = [&](int first, int share, int count) {
#pragma unroll
      for (int round = 0; round < share * count; round += 512) {
        const u32 at = round + 16 * lane_index();
        if (at >= share * count) break;
        copy_async(to + first / 4 + at,
                   cell + first + (at / share * 4 + strip_) * share + at % share, 16);
      }
    };
#pragma unroll
    for (int half = 0; half < 2 * kLayout.half_bytes(); half += kLayout.half_bytes()) {
      constexpr int kShare = 32 * kLayout.vector_bytes();
      copy_arrays(half, kShare, kLayout.code_bytes() / 4 / kShare);
      copy_arrays(half + kLayout.code_bytes(), CodeLayout::kPositionBytes / 4, kLayout.sparse);
    }
    copy_arrays(2 * kLayout.half_bytes(), kLayout.group_bytes() / 4,
                kLayout.scale_bytes() / kLayout.group_bytes());
  }

  /// Adds a step to two chains of four sums. `b` is each 32 features of the tokens.
  static SATEEN_INLINE void multiply(float* sums, u32 strip, const u32 (&b)[4][4]) {
    Decoder decoder;
    static_for<2>([&](auto half) {
      u32 a[Decoder::kSlices][4];
      decoder.decode(a, strip + half * kHalfBytes, strip + 2 * kHalfBytes,
                     half * CodeLayout::kHalfColumns, lane_index(),
                     half == 0 || kLayout.group < CodeLayout::kColumns);
      static_for<Decoder::kSlices>([&](auto slice) {
        float* const chain = sums + slice % 2 * 4;
        if constexpr (kLayout.sparse) {
          mma_sparse<Config::kInput, slice>(
              chain, a[slice], b[2 * half + slice],
              Decoder::positions(strip + half * kHalfBytes, lane_index()));
        } else {
          mma<Config::kInput>(chain, a[slice], b[2 * half + slice / 2] + slice % 2 * 2);
        }
      });
    });
  }

 private:
  u32 strip_;
  const char* cells_;
  u64 part_bytes_;
};

}  // namespace sateen::kernels
