// The epilogue's operands that need no memory for each element: vectors, which a warp holds in its
// registers, and indices.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/slab.cuh"

namespace sateen::kernels {

/// For a warp's tile as finisher.cuh describes it.
template <class Config, int kFragmentPitch>
class BroadcastOperands {
  static constexpr int kPorts = Config::kOutputs + Config::kOperands;
  /// A per-column operand is spread over the warp, two of each 64 columns to a lane.
  static constexpr int kVectorWords = 2 * ((Config::kWarpColumns + 63) / 64);

 public:
  static constexpr bool holds(Port port) {
    return port.access == Access::per_column || port.access == Access::per_row ||
           port.access == Access::index;
  }

  /// Does nothing unless the port is a vector. Places past the edge repeat the last element.
  template <int kIndex>
  SATEEN_INLINE void fetch(const Arguments<Config>& args, const Position<Config>& corner) {
    using Index = typename Config::Index;
    constexpr Port kThis = Config::kPorts[kIndex];
    const View<Config>& view = args.ports[kIndex];
    const auto read = [&](Index place, i64 size, i64 stride) {
      return load_bits<kThis.type>(view.entry(corner) + min(place, Index(size) - 1) * stride);
    };
    if constexpr (kThis.access == Access::per_column) {
#pragma unroll
      for (int i = 0; i < kVectorWords; ++i) {
        Index column = corner.column + (i / 2 * 64 + 2 * lane_index() + i % 2);
        if constexpr (Config::kPorts[0].access == Access::staged_phases)
          column = u32(column) % u32(args.conv.phases.filters);
        columns_[kIndex][i] = read(column, args.n, view.column_stride);
      }
    } else if constexpr (kThis.access == Access::per_row) {
#pragma unroll
      for (int i = 0; i < 2 * Config::kFragments; ++i) {
        const int down = i / 2 * kFragmentPitch + i % 2 * 8 + lane_index() / 4;
        rows_[kIndex][i] = read(corner.row + down, args.m, view.row_stride);
      }
    }
  }

  /// The block of a fragment that starts `column` columns from the corner.
  template <int kIndex>
  SATEEN_INLINE void read(Block& values, const View<Config>& view, const Position<Config>& corner,
                          int fragment, int column) const {
    constexpr Port kThis = Config::kPorts[kIndex];
    if constexpr (kThis.access == Access::per_column) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float2 pair = column_pair<kIndex>(column + 8 * half);
        values[4 * half] = values[4 * half + 2] = pair.x;
        values[4 * half + 1] = values[4 * half + 3] = pair.y;
      }
    } else if constexpr (kThis.access == Access::per_row) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        values[i] = to_float<kThis.type>(rows_[kIndex][fragment * 2 + i / 2 % 2]);
      }
    } else {
      const int down = view.row_stride;
      const int across = view.column_stride;
      const float first = int(view.batch_offset(corner)) +
                          (int(corner.row) + lane_index() / 4) * down +
                          (int(corner.column) + lane_index() % 4 * 2) * across;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        values[i] = first + float(fragment * kFragmentPitch + i / 2 % 2 * 8) * float(down) +
                    float(column + i / 4 * 8 + i % 2) * float(across);
      }
    }
  }

 private:
  /// This lane's two of the eight columns from `column` on, from the lane that read them.
  template <int kIndex>
  SATEEN_INLINE float2 column_pair(int column) const {
    constexpr Type kType = Config::kPorts[kIndex].type;
    const u32 even = columns_[kIndex][column / 64 * 2];
    const u32 odd = columns_[kIndex][column / 64 * 2 + 1];
    const int source = column % 64 / 2 + lane_index() % 4;
    if constexpr (size_of(kType) == 2) {
      return unpack_pair<kType>(__shfl_sync(~0u, __byte_perm(even, odd, 0x5410), source));
    }
    return {to_float<kType>(__shfl_sync(~0u, even, source)),
            to_float<kType>(__shfl_sync(~0u, odd, source))};
  }

  // Only the entries of the ports that need them are used, and so take registers.
  u32 columns_[kPorts][kVectorWords];
  u32 rows_[kPorts][2 * Config::kFragments];
};

}  // namespace sateen::kernels
