// A warpgroup's 64 rows of a sparse weight, whole, in the registers from which wgmma reads them.
#pragma once

#include "cuda/kernels/product/tma_tile.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

/// The values of the steps past Config::kRegisterSteps stay in shared memory instead.
template <class Config>
class HeldRows {
  static constexpr int kSteps = Config::kSteps;
  static constexpr int kInRegisters = Config::kRegisterSteps;
  static constexpr int kValueBytes = SparseLayout::value_bytes(2);
  using TileB = TmaTile<Config::kWarpColumns, Config::kTransposeB, 1>;

 public:
  static constexpr int kSharedBytes = (kSteps - kInRegisters) * kValueBytes;

  /// The warpgroup must meet at a barrier before it multiplies.
  SATEEN_INLINE HeldRows(const Arguments<Config>& args, int first_row, u32 shared)
      : shared_(shared) {
    constexpr SparseLayout kLayout{2, kSteps};
    // Rows past the edge repeat the last cell, since its positions are valid.
    const char* const cells = args.a.data + kLayout.cell(u32(min(first_row, int(args.m) - 1)), 0);
    const u32 thread = threadIdx.x % 128;
    const u32 row = thread / 32 * 16 + thread % 32 / 4;
    const char* const values = cells + kLayout.values(row, thread % 4);
    const char* const positions = cells + kLayout.positions(row, thread % 4 * 4);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int group = step * SparseLayout::kStepGroups;
      positions_[step] = load_bits<Type::float32>(positions + kLayout.cell(0, step));
#pragma unroll
      for (int i = 0; step < kInRegisters && i < 8; ++i) {
        values_[step][i / 4][i % 4] =
            load_bits<Type::float32>(values + kLayout.values(i % 2 * 8, group + i / 2 * 4));
      }
#pragma unroll
      for (int at = 0; step >= kInRegisters && at < kValueBytes; at += 16 * 128) {
        copy_async(shared + (step - kInRegisters) * kValueBytes + at + 16 * thread,
                   cells + kLayout.cell(0, step) + at + 16 * thread, 16);
      }
    }
    if constexpr (kSharedBytes > 0) {
      wait_for_all_copies();
      fence_async_proxy();
    }
  }

  /// Issues one step, for the tile of b with this descriptor. The first overwrites the sums.
  template <int kIndex>
  SATEEN_INLINE void multiply(Accumulators<Config>& sums, u64 tile) const {
    static_for<2>([&](auto half) {
      const u64 b = tile + TileB::descriptor_offset(0, 32 * half);
      if constexpr (kIndex < kInRegisters) {
        wgmma_sparse_registers<Config::kInput, half, Config::kTransposeB>(
            sums[0], values_[kIndex][half], b, kIndex > 0 || half > 0, positions_[kIndex]);
      } else {
        const u64 a =
            cell_descriptor(shared_) + ((kIndex - kInRegisters) * kValueBytes + half * 256) / 16;
        wgmma_sparse<Config::kInput, half, Config::kTransposeB>(sums[0], a, b, true,
                                                                positions_[kIndex]);
      }
    });
  }

 private:
  u32 values_[kInRegisters][2][4];
  u32 positions_[kSteps];
  u32 shared_;
};

}  // namespace sateen::kernels
