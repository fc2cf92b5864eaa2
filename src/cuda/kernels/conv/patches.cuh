// Where a convolution's patches lie in x. Its batch axes are the images, the groups and the
// result's height; those that the host has merged into the rows are fixed at 0.
#pragma once

#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

constexpr int kImageAxis = 0;
constexpr int kGroupAxis = 1;
constexpr int kHeightAxis = 2;

/// A place along k, which runs over the taps, and for each over the channels and their padding.
struct Tap {
  int down, across, channel;

  template <class Config>
  static SATEEN_INLINE Tap at(const Arguments<Config>& args, typename Config::UnsignedIndex k) {
    using Unsigned = typename Config::UnsignedIndex;
    const Unsigned tap = k / Unsigned(args.conv.padded_channels);
    const Unsigned down = tap / Unsigned(args.conv.width.taps);
    return {int(down), int(tap - down * Unsigned(args.conv.width.taps)),
            int(k - tap * Unsigned(args.conv.padded_channels))};
  }

  /// In place of the images and the height, a filter's batch strides are those of its taps.
  template <class Config>
  SATEEN_INLINE i64 in_filter(const Arguments<Config>& args, i64 group) const {
    const i64* strides = args.b.batch_strides;
    return down * strides[kImageAxis] + group * strides[kGroupAxis] + across * strides[kHeightAxis];
  }
};

/// The image of one of the result's pixels, and the place in it of the first tap.
template <class Config>
struct Patch {
  typename Config::UnsignedIndex image;
  int top, left;

  /// For the row that is `down` below a tile's first.
  static SATEEN_INLINE Patch of(const Arguments<Config>& args, const Position<Config>& tile,
                                int down) {
    using Unsigned = typename Config::UnsignedIndex;
    const ConvAxis& height = args.conv.height;
    const ConvAxis& width = args.conv.width;
    const Unsigned row = tile.row + down;
    const Unsigned lines = row / Unsigned(width.results);
    const Unsigned line = tile.batch[kHeightAxis] + lines;
    const Unsigned images = line / Unsigned(height.results);
    return {tile.batch[kImageAxis] + images,
            int(line - images * Unsigned(height.results)) * int(height.stride) - int(height.before),
            int(row - lines * Unsigned(width.results)) * int(width.stride) - int(width.before)};
  }
};

/// A patch for kernels that work out their own addresses.
template <class Config>
class PatchReader {
 public:
  PatchReader() = default;

  /// Rows past the edge repeat the last one; their sums are never stored.
  SATEEN_INLINE PatchReader(const Arguments<Config>& args, const Position<Config>& tile, int down) {
    const auto patch = Patch<Config>::of(args, tile, min(down, remaining(args.m, tile.row) - 1));
    top_ = patch.top;
    left_ = patch.left;
    corner_ = args.a.data + i64(patch.image) * args.a.batch_strides[kImageAxis] +
              tile.batch[kGroupAxis] * args.a.batch_strides[kGroupAxis];
    if constexpr (!Config::kDilatesInput) corner_ += offset(args, top_, left_);
  }

  /// Sets `address` to the tap's first channel, and returns whether that is in x.
  SATEEN_INLINE bool find(const Arguments<Config>& args, Tap tap, const char*& address) const {
    const ConvAxis& height = args.conv.height;
    const ConvAxis& width = args.conv.width;
    const int down = tap.down * int(height.dilation);
    const int across = tap.across * int(width.dilation);
    u32 row = top_ + down;
    u32 column = left_ + across;
    if constexpr (Config::kDilatesInput) {
      const u32 tall = height.input_dilation;
      const u32 wide = width.input_dilation;
      if (int(row | column) < 0 || row % tall != 0 || column % wide != 0) return false;
      row /= tall;
      column /= wide;
      address = corner_ + offset(args, row, column);
    } else {
      address = corner_ + offset(args, down, across);
    }
    return row < u32(height.input) && column < u32(width.input);
  }

 private:
  static SATEEN_INLINE i64 offset(const Arguments<Config>& args, int row, int column) {
    return row * args.a.batch_strides[kHeightAxis] + column * args.a.row_stride;
  }

  const char* corner_;
  int top_, left_;
};

}  // namespace sateen::kernels
