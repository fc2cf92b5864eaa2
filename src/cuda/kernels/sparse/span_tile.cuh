// A token-major b for mma.sp, gathered on its way out of shared memory.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

/// All 16 M columns that a step spans are copied, so no transposing launch comes first, and warps
/// with different kept columns share one copy. It pays while M is small and the problem is short.
template <class Config, int kRows>
class SpanTile {
  static constexpr int kM = Config::kSpanM;
  static constexpr int kSpan = SparseLayout::kStepGroups * kM;
  /// The padding spreads a fragment's eight rows over the banks.
  static constexpr int kPitch = 2 * kSpan + 16;

 public:
  static constexpr int kStep = 64;
  static constexpr int kBytes = kRows * kPitch;

  SATEEN_INLINE SpanTile(const View<Config>& view, const char* first, const char* /*end*/)
      : first_(first), stride_(view.row_stride) {}

  SATEEN_INLINE void gather(u32 to, const Arguments<Config>& args, const char* /*kept*/, int step,
                            int rows) const {
    constexpr int kAcross = kSpan / 8;
#pragma unroll
    for (int round = 0; round < kRows * kAcross; round += Config::kThreads) {
      constexpr bool kRegular = Config::kThreads % kAcross == 0;
      const u32 piece = round + threadIdx.x;
      const int row = kRegular ? round / kAcross + threadIdx.x / kAcross : piece / kAcross;
      const int along = (kRegular ? threadIdx.x : piece) % kAcross * 8;
      const int k = step * kSpan + along;
      if (row < min(rows, kRows)) {
        copy_async(to + row * kPitch + 2 * along, first_ + row * stride_ + 2 * k,
                   k < int(args.k) ? 16 : 0);
      }
    }
  }

  /// Where this lane finds half a step of 8 rows from `row`. `kept` is the address of the step's
  /// kept columns.
  static SATEEN_INLINE void offsets(u32 (&at)[8], u32 tile, u32 kept, int row, int half) {
    const int q = lane_index() % 4;
    const u32 line = tile + (row + lane_index() / 4) * kPitch + (8 * half + q / 2) * 2 * kM;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 two = load_shared_half(kept + 32 * half + 8 * i + 2 * q);
      at[2 * i] = line + 4 * kM * i + 2 * (two & 255);
      at[2 * i + 1] = line + 4 * kM * i + 2 * (two >> 8);
    }
  }

  static SATEEN_INLINE void read(u32 (&fragment)[4], const u32 (&at)[8], int rows_down) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fragment[i] = __byte_perm(load_shared_half(at[2 * i] + rows_down * kPitch),
                                load_shared_half(at[2 * i + 1] + rows_down * kPitch), 0x5410);
    }
  }

 private:
  const char* first_;
  i64 stride_;
};

}  // namespace sateen::kernels
