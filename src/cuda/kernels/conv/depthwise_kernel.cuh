// The kernel for groups too narrow for a tile. A thread takes kWarpColumns neighbouring columns of
// kRows neighbouring pixels, and reads each element of their overlapping windows once.
//
// With one channel in each group, the host has made the groups the columns. With a few, the columns
// are the filters of all groups, kGroupFilters to each, and a thread's are all in one.
#pragma once

#include "cuda/kernels/common/element_finisher.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/conv/patches.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

template <class Config>
class DepthwiseKernel {
  using Index = typename Config::Index;
  static constexpr int kRows = Config::kRows;
  static constexpr int kWidth = Config::kWarpColumns;
  /// The taps of a filter's row that are taken at once. With kWholeRows they are all.
  static constexpr int kTaps = Config::kTaps;
  static constexpr int kWindow = (kRows - 1) * Config::kStride + kTaps;
  static constexpr bool kSharesChannels = Config::kGroupFilters > 0;
  using Inputs = Run<Config::kInput, kWidth, (kWidth > 1)>;
  using Weights = Run<Config::kInput, kWidth, Config::kVectorsB>;

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    for (Index unit = Index(blockIdx.x) * blockDim.x + threadIdx.x; unit < Index(args.units);
         unit += Index(gridDim.x) * blockDim.x) {
      const auto first = locate_unit<kRows, kWidth>(args, unit);
      wait_for_predecessor();
      float sums[kRows][kWidth] = {};
#pragma unroll Config::kUnroll
      for (int down = 0; down < int(args.conv.height.taps); ++down) {
        for (int across = 0; across < (Config::kWholeRows ? 1 : int(args.conv.width.taps));
             across += kTaps) {
          for (int channel = 0; channel < (kSharesChannels ? int(args.conv.channels) : 1);
               channel += kWidth) {
            multiply(sums, args, first, {down, across, channel});
          }
        }
      }

      const Position<Config> corners[] = {first};
      finish_elements<kWidth, kRows>(
          args, corners, [&](const auto& at, int, int row) { return at.row + row < Index(args.m); },
          [&](int i, int j) { return &sums[i][j]; });
    }
  }

 private:
  static SATEEN_INLINE void multiply(float (&sums)[kRows][kWidth], const Arguments<Config>& args,
                                     const Position<Config>& at, Tap tap) {
    const auto place = [](const ConvAxis& axis, int result, int step) {
      return result * int(axis.stride) + step * int(axis.dilation) - int(axis.before);
    };
    const int row = place(args.conv.height, at.batch[kHeightAxis], tap.down);
    const int column = place(args.conv.width, at.row, tap.across);
    const char* x = args.a.data + at.batch[kImageAxis] * args.a.batch_strides[kImageAxis] +
                    row * args.a.batch_strides[kHeightAxis] + column * args.a.row_stride +
                    (kSharesChannels ? tap.channel : at.column) * args.a.column_stride;
    if constexpr (kSharesChannels)
      x += at.column / Config::kGroupFilters * args.a.batch_strides[kGroupAxis];
    Inputs window[kWindow] = {};
#pragma unroll
    for (int i = 0; i < kWindow; ++i) {
      if (u32(row) < u32(args.conv.height.input) && u32(column + i) < u32(args.conv.width.input)) {
        window[i] = Inputs::load(x + i * args.a.row_stride, 0);
      }
    }
    const char* filter = args.b.data + at.column * args.b.row_stride;
#pragma unroll
    for (int t = 0; t < kTaps; ++t, ++tap.across) {
      if (!Config::kWholeRows && t > 0 && tap.across >= int(args.conv.width.taps)) break;
#pragma unroll
      for (int c = 0; c < (kSharesChannels ? kWidth : 1); ++c) {
        const auto weights = Weights::load(filter + tap.in_filter(args, at.batch[kGroupAxis]) +
                                               (tap.channel + c) * args.b.column_stride,
                                           args.b.row_stride);
#pragma unroll
        for (int e = 0; e < kRows * kWidth; ++e) {
          const int i = e / kWidth, j = e % kWidth;
          sums[i][j] = fmaf(window[i * Config::kStride + t][kSharesChannels ? c : j], weights[j],
                            sums[i][j]);
        }
      }
    }
  }
};

}  // namespace sateen::kernels
