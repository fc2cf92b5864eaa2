// The kernel for 16-bit convolutions of at most four channels, such as a network's first. Their
// pixels are too short to copy in 16-byte pieces, so each lane gathers its own share of the matrix
// instruction from x, through L1: a step of 16 along k is four taps, and lane 4g + q takes tap q.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/conv/patches.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

template <class Config>
class StemKernel {
  using Index = typename Config::Index;
  using Epilogue = Finisher<Config, 16>;
  static constexpr int kWarps = Config::kThreads / 32;
  static constexpr int kRowsOfLane = 2 * Config::kFragments;
  static constexpr int kWarpRows = 16 * Config::kFragments;
  static constexpr int kColumns = Config::kWarpColumns;
  static constexpr int kSteps = (Config::kTaps + 3) / 4;
  /// Steps whose loads are in flight together.
  static constexpr int kUnroll = Config::kUnroll;

  // The filter stays in shared memory as [step][16 columns][lane][2][4 channels].
  static constexpr int kStepBytes = 32 * kColumns;
  static constexpr int kFilterBytes = (kSteps * kStepBytes + 1023) / 1024 * 1024;
  static_assert(kFilterBytes + kWarps * Epilogue::kWarpBytes == Config::kSharedBytes);

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const u32 shared = shared_address(shared_memory());
    Epilogue epilogue(args, shared + kFilterBytes + warp_index() * Epilogue::kWarpBytes);
    if (!args.constant_weight) wait_for_predecessor();

    Index loaded_column = -1, loaded_group = -1;
    for (Index unit = blockIdx.x; unit < Index(args.units); unit += gridDim.x) {
      Position<Config> at = locate_unit<kWarps * kWarpRows, kColumns>(args, unit);
      const bool reloads = at.column != loaded_column || at.batch[kGroupAxis] != loaded_group;
      if (reloads) {
        __syncthreads();
        copy_filter(shared, args, at);
        loaded_column = at.column;
        loaded_group = at.batch[kGroupAxis];
      }
      const int warp_row = warp_index() * kWarpRows;
      PatchReader<Config> patches[kRowsOfLane];
#pragma unroll
      for (int i = 0; i < kRowsOfLane; ++i) {
        patches[i] = {args, at, warp_row + 8 * i + lane_index() / 4};
      }
      if (unit == blockIdx.x) wait_for_predecessor();
      if (reloads) {
        wait_for_all_copies();
        __syncthreads();
      }

      at.row += warp_row;
      epilogue.begin(at);
      Accumulators<Config> sums = {};
#pragma unroll 1
      for (int step = 0; step < kSteps; step += kUnroll)
        multiply(sums, args, patches, shared, step);
      epilogue.finish(sums);
    }
  }

 private:
  static SATEEN_INLINE Tap tap_at(u32 tap) {
    return {int(tap / Config::kTapsAcross), int(tap % Config::kTapsAcross), 0};
  }

  /// Each tap of b is a line that is padded with zeros.
  static SATEEN_INLINE void copy_filter(u32 to, const Arguments<Config>& args,
                                        const Position<Config>& at) {
#pragma unroll 4
    for (u32 piece = threadIdx.x; piece < kSteps * kStepBytes / 8; piece += Config::kThreads) {
      const u32 lane = piece / 2 % 32;
      const u32 tap = piece / (4 * kColumns) * 4 + lane % 4;
      const Index column = at.column + piece % (4 * kColumns) / 64 * 16 + piece % 2 * 8 + lane / 4;
      const char* from = args.b.data + column * args.b.row_stride +
                         tap_at(tap).in_filter(args, at.batch[kGroupAxis]);
      copy_eight_async(to + 8 * piece, from, tap < Config::kTaps && column < Index(args.n) ? 8 : 0);
    }
  }

  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, const Arguments<Config>& args,
                                     const PatchReader<Config> (&patches)[kRowsOfLane], u32 filter,
                                     int first_step) {
    const i64 channel_stride = Config::kChannelsLast ? 2 : args.a.column_stride;
    u32 bits[kUnroll][kRowsOfLane][4] = {};
#pragma unroll
    for (int e = 0; e < kUnroll * kRowsOfLane; ++e) {
      const int u = e / kRowsOfLane, i = e % kRowsOfLane;
      const u32 tap = 4 * (first_step + u) + lane_index() % 4;
      const char* from;
      const bool inside = patches[i].find(args, tap_at(tap), from) && tap < Config::kTaps;
#pragma unroll
      for (int c = 0; c < Config::kChannels; ++c) {
        bits[u][i][c] = load_bits_if<2>(inside, from + c * channel_stride);
      }
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      if (kSteps % kUnroll != 0 && first_step + u >= kSteps) break;
      u32 a[Config::kFragments][4];
#pragma unroll
      for (int e = 0; e < 4 * Config::kFragments; ++e) {
        const u32* channels = bits[u][e / 4 * 2 + e % 2] + e % 4 / 2 * 2;
        a[e / 4][e % 4] = __byte_perm(channels[0], channels[1], 0x5410);
      }
#pragma unroll
      for (int j = 0; j < kColumns; j += 16) {
        const uint4 v =
            load_shared_vector(filter + (first_step + u) * kStepBytes + 32 * j + 16 * lane_index());
        const u32 b[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
        for (int f = 0; f < Config::kFragments; ++f) {
          mma<Config::kInput>(sums[f] + j / 2, a[f], b);
          mma<Config::kInput>(sums[f] + j / 2 + 4, a[f], b + 2);
        }
      }
    }
  }
};

}  // namespace sateen::kernels
