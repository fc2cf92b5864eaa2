// Max pooling. A thread takes 16 bytes of one result's channels, or one channel. The batch axes are
// the images and the result's height, its rows are the width, and its columns the channels.
#pragma once

#include "cuda/kernels/common/element_finisher.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/rowwise/pool_job.h"

namespace sateen::kernels {

template <class Config>
class PoolKernel {
  static constexpr int kWidth = Config::kWarpColumns;
  using Piece = Run<Config::kInput, kWidth, (kWidth > 1)>;
  using Unsigned = typename Config::UnsignedIndex;

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const Position<Config> at[1] = {locate(args)};
    const View<Config>& x = args.x;
    const char* const image =
        x.data + at[0].batch[0] * x.batch_strides[0] + at[0].column * x.column_stride;
    wait_for_predecessor();
    if (at[0].batch[0] >= args.batch[0]) return;

    float largest[kWidth];
    bool first = true;
    for_each_place<Config::kWindowHeight>(args.height, at[0].batch[1], [&](int row) {
      for_each_place<Config::kWindowWidth>(args.width, at[0].row, [&](int column) {
        const Piece values =
            Piece::load(opaque(image + row * x.batch_strides[1]) + column * x.row_stride, 0);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          largest[i] = first ? values[i] : Operations<true>::maximum(largest[i], values[i]);
        }
        first = false;
      });
    });
    finish_elements<kWidth>(
        args, at, [](const auto&, int, int) { return true; },
        [&](int, int i) { return &largest[i]; });
  }

 private:
  /// Neighbouring threads follow x through memory.
  static SATEEN_INLINE Position<Config> locate(const Arguments<Config>& args) {
    Unsigned rest =
        Unsigned(in_order(args, blockIdx.x, gridDim.x)) * Config::kThreads + threadIdx.x;
    const auto take = [&rest](Unsigned size) {
      const Unsigned place = rest % size;
      rest /= size;
      return place;
    };
    Position<Config> at;
    if constexpr (!Config::kPlanar) at.column = take(Unsigned(args.n) / kWidth) * kWidth;
    at.row = take(args.m);
    at.batch[1] = take(args.batch[1]);
    if constexpr (Config::kPlanar) at.column = take(Unsigned(args.n) / kWidth) * kWidth;
    at.batch[0] = rest;
    return at;
  }

  /// In an unrolled window, a place in the padding repeats the nearest one in x, which the window
  /// has too. kSize is 0 for a window too large to unroll.
  template <int kSize>
  static SATEEN_INLINE void for_each_place(const PoolAxis& axis, int result, auto visit) {
    const int start = result * axis.stride - axis.before;
    if constexpr (kSize > 0) {
#pragma unroll
      for (int tap = 0; tap < kSize; ++tap) visit(min(max(start + tap, 0), axis.input - 1));
    } else {
      for (int place = max(start, 0); place < min(start + axis.size, axis.input); ++place) {
        visit(place);
      }
    }
  }
};

}  // namespace sateen::kernels
