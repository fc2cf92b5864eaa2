// The input side of Winograd's F(2,3): 4x4 pixels of x, on their way through registers, where they
// are transformed, to shared memory. Padding is a mask on the loads.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/conv/filter_job.h"
#include "cuda/kernels/conv/patches.cuh"

namespace sateen::kernels {

/// The first of a tile's 2x2 results. Tiles are counted through the rows of all images.
template <class Config>
SATEEN_INLINE Position<Config> locate_tile(const Arguments<Config>& args, Position<Config> at,
                                           typename Config::UnsignedIndex tile) {
  const u32 across = (u32(args.conv.width.results) + 1) / 2;
  const u32 down = (u32(args.conv.height.results) + 1) / 2;
  at.row = tile % across * 2;
  at.batch[kHeightAxis] = tile / across % down * 2;
  at.batch[kImageAxis] = tile / across / down;
  return at;
}

/// A thread's share of one tile: a word of channels in each step, which is one or two of them.
template <class Config>
class WinogradInput {
  static constexpr Type kType = Config::kInput;
  static constexpr int kPerWord = 4 / size_of(kType);

 public:
  static constexpr int kWords = kWinogradLine / 4;

  WinogradInput() = default;
  SATEEN_INLINE WinogradInput(const Arguments<Config>& args, const Position<Config>& tile) {
    const int top = int(tile.batch[kHeightAxis]) - int(args.conv.height.before);
    const int left = int(tile.row) - int(args.conv.width.before);
    corner_ = args.a.entry(tile) - args.conv.height.before * args.a.batch_strides[kHeightAxis] +
              left * args.a.row_stride;
    u32 columns = 0;
    inside_ = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) columns |= u32(u32(left + i) < u32(args.conv.width.input)) << i;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (u32(top + i) < u32(args.conv.height.input)) inside_ |= columns << 4 * i;
    }
    if (tile.batch[kImageAxis] >= args.batch[kImageAxis]) inside_ = 0;
  }

  SATEEN_INLINE void read(const Arguments<Config>& args, int step) {
    const int channel = (step * kWords + threadIdx.x % kWords) * kPerWord;
    const int channels = int(args.conv.channels) - channel;
    const u32 inside = channels > 0 ? inside_ : 0;
    const char* row = opaque(corner_ + channel * args.a.column_stride);
    const char* from = row;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (i % 4 != 0) from = opaque(from + args.a.row_stride);
      if (i % 4 == 0 && i > 0) from = row = opaque(row + args.a.batch_strides[kHeightAxis]);
      const bool exists = (inside >> i & 1) != 0;
      if constexpr (kPerWord == 1 || Config::kVectorsA) {
        words_[i] = load_bits_if<4>(exists, from);
      } else {
        words_[i] = load_bits_if<2>(exists, from) |
                    load_bits_if<2>(exists && channels > 1, from + args.a.column_stride) << 16;
      }
    }
  }

  /// Writes Bᵀ d B to `to` and to each `pitch` bytes further on.
  SATEEN_INLINE void write(u32 to, int pitch) const {
    float d[kPerWord][16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if constexpr (kPerWord == 1) {
        d[0][i] = __uint_as_float(words_[i]);
      } else {
        d[0][i] = unpack_pair<kType>(words_[i]).x;
        d[1][i] = unpack_pair<kType>(words_[i]).y;
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kPerWord; ++i) transform(d[i / 4] + i % 4, 4);
#pragma unroll
    for (int i = 0; i < 4 * kPerWord; ++i) transform(d[i / 4] + i % 4 * 4, 1);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if constexpr (kPerWord == 1) store_shared_word(to + i * pitch, __float_as_uint(d[0][i]));
      if constexpr (kPerWord == 2)
        store_shared_word(to + i * pitch, pack_pair<kType>(d[0][i], d[1][i]));
    }
  }

 private:
  static SATEEN_INLINE void transform(float* d, int step) {
    const float second = d[step], third = d[2 * step];
    d[0] -= third;
    d[step] = second + third;
    d[2 * step] = third - second;
    d[3 * step] = second - d[3 * step];
  }

  const char* corner_;
  u32 inside_;
  u32 words_[16];
};

}  // namespace sateen::kernels
