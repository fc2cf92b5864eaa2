// The kernel for 16-bit convolutions of few channels, or of narrow groups. Their products are too
// little work to hide a copy of x for each tap. So a tile's pixels come to shared memory once, with
// the halo that its patches reach, and each tap is an offset for ldmatrix.
//
// The padded images count as one line of pixels, of which a tile holds a stretch. Its columns may
// be the filters of several groups; no instruction mixes two. A block keeps to the same columns.
//
// It also takes plain products of a short k, as convolutions of one tap.
#pragma once

#include "cuda/kernels/common/finisher.cuh"
#include "cuda/kernels/common/mma.cuh"
#include "cuda/kernels/conv/halo_layout.h"
#include "cuda/kernels/conv/patches.cuh"

namespace sateen::kernels {

template <class Config>
class HaloKernel {
  using Epilogue = Finisher<Config, 16>;
  static constexpr int kWarps = Config::kThreads / 32;
  static constexpr int kFragments = Config::kFragments;
  static constexpr int kRows = kWarps * 16 * kFragments;
  static constexpr int kColumns = Config::kWarpColumns;
  /// 0 if there is only one group.
  static constexpr int kGroupFilters = Config::kGroupFilters;
  static constexpr int kGroups = kGroupFilters > 0 ? kColumns / kGroupFilters : 1;
  static constexpr int kPieces = Config::kPieces;
  static constexpr int kAllPieces = Config::kTaps * kPieces;
  static constexpr int kApart = Config::kThreads / (kGroups * kPieces);
  static constexpr HaloLayout kLayout = {kPieces, Config::kTaps, kGroups, kColumns};

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    HaloKernel(args).run();
  }

 private:
  SATEEN_INLINE explicit HaloKernel(const Arguments<Config>& args)
      : args_(args),
        shared_(shared_address(shared_memory()) + kWarps * Epilogue::kWarpBytes),
        height_(padded_extent(args.conv.height, args.conv.height.results)),
        width_(padded_extent(args.conv.width, args.conv.width.results)) {}

  SATEEN_INLINE void run() {
    Epilogue epilogue(args_, shared_ - (kWarps - warp_index()) * Epilogue::kWarpBytes);
    Position<Config> tile = locate_unit<kRows, kColumns>(args_, blockIdx.x);
    if (!args_.constant_weight) wait_for_predecessor();
    copy_filters(tile.column);
    wait_for_predecessor();
    copy_pixels(tile);

    for (int unit = blockIdx.x; unit < int(args_.units);) {
      Position<Config> corner = tile;
      corner.row += warp_index() * 16 * kFragments;
      epilogue.begin(corner);
      u32 rows[kFragments];
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        rows[f] = shared_ + kLayout.first_pixel() +
                  place_of(tile, corner.row - tile.row + 16 * f + lane_index() % 16) *
                      kLayout.pixel_pitch();
      }
      wait_for_all_copies();
      __syncthreads();

      Accumulators<Config> sums = {};
#pragma unroll Config::kUnroll
      for (int step = 0; step < kLayout.steps(); ++step) multiply(sums, rows, step);

      // The next tile's pixels arrive during the epilogue.
      if ((unit += gridDim.x) < int(args_.units)) {
        tile = locate_unit<kRows, kColumns>(args_, unit);
        __syncthreads();
        copy_pixels(tile);
      }
      epilogue.finish(sums);
    }
  }

  static SATEEN_INLINE Tap tap_of(u32 piece) {
    const u32 tap = piece / kPieces;
    return {int(tap / Config::kTapsAcross), int(tap % Config::kTapsAcross),
            int(piece % kPieces * 8)};
  }
  static SATEEN_INLINE int group_of(u32 filter) {
    return kGroupFilters > 0 ? filter / at_least_one(kGroupFilters) : 0;
  }

  /// From the first pixel that the tile holds. Rows past the edge repeat the last one.
  SATEEN_INLINE int place_of(const Position<Config>& tile, int down) const {
    down = min(down, remaining(args_.m, tile.row) - 1);
    if constexpr (Config::kConv) {
      const auto first = Patch<Config>::of(args_, tile, 0);
      const auto own = Patch<Config>::of(args_, tile, down);
      return (int(own.image - first.image) * height_ + own.top - first.top) * width_ + own.left -
             first.left;
    } else {
      return down;
    }
  }
  SATEEN_INLINE int place_of(Tap tap) const {
    return tap.down * int(args_.conv.height.dilation) * width_ +
           tap.across * int(args_.conv.width.dilation);
  }

  /// It also writes the pixel of zeros.
  SATEEN_INLINE void copy_filters(int first) const {
    constexpr u32 kPitch = kLayout.filter_pitch() / 16;
#pragma unroll 2
    for (u32 i = threadIdx.x; i < kLayout.first_pixel() / 16; i += Config::kThreads) {
      const Tap tap = tap_of(i % kPitch);
      const int filter = first + i / kPitch;
      const int group = group_of(filter);
      const bool exists = i % kPitch < kAllPieces && i < kColumns * kPitch && filter < int(args_.n);
      copy_async(shared_ + 16 * i,
                 args_.b.data + (filter - group * kGroupFilters) * args_.b.row_stride +
                     (Config::kConv ? tap.in_filter(args_, group) : 0) + 2 * tap.channel,
                 exists ? 16 : 0);
    }
  }

  /// A thread takes the same piece of every kApart-th pixel.
  SATEEN_INLINE void copy_pixels(const Position<Config>& tile) const {
    const int piece = threadIdx.x % (kGroups * kPieces);
    const int first = threadIdx.x / (kGroups * kPieces);
    const int group = group_of(tile.column) + piece / kPieces;
    if (first >= kApart || group * kGroupFilters >= int(args_.n)) return;

    const u32 to = shared_ + kLayout.first_pixel() + 16 * piece;
    const char* const x = args_.a.data + piece % kPieces * 16;
    const int end = place_of(tile, kRows - 1) + place_of(tap_of(kAllPieces - 1)) + 1;
    if constexpr (Config::kConv) {
      copy_padded(to, x + group * args_.a.batch_strides[kGroupAxis],
                  Patch<Config>::of(args_, tile, 0), first, end);
    } else {
#pragma unroll 4
      for (int place = first; place < end; place += kApart)
        copy_async(to + place * kLayout.pixel_pitch(), x + (tile.row + place) * args_.a.row_stride,
                   16);
    }
  }

  /// Places count from the patch's first pixel.
  SATEEN_INLINE void copy_padded(u32 to, const char* from, Patch<Config> patch, int place,
                                 int end) const {
    const ConvAxis& height = args_.conv.height;
    const ConvAxis& width = args_.conv.width;
    const View<Config>& x = args_.a;
    from += i64(patch.image) * x.batch_strides[kImageAxis];
    u32 line = patch.top + int(height.before);
    u32 along = patch.left + int(width.before) + place;
#pragma unroll 1
    for (; place < end; place += kApart, along += kApart) {
      for (; along >= width_; along -= width_) {
        if (++line < height_) continue;
        line = 0;
        from += x.batch_strides[kImageAxis];
      }
      const int row = line - int(height.before);
      const int column = along - int(width.before);
      copy_async(to + place * kLayout.pixel_pitch(),
                 from + row * x.batch_strides[kHeightAxis] + column * x.row_stride,
                 u32(row) < u32(height.input) && u32(column) < u32(width.input) ? 16 : 0);
    }
  }

  SATEEN_INLINE void multiply(Accumulators<Config>& sums, const u32 (&rows)[kFragments],
                              int step) const {
    const int piece = 2 * step + lane_index() / 16;
    const Tap tap = tap_of(piece);
    const u32 offset = place_of(tap) * kLayout.pixel_pitch() + 2 * tap.channel;
    // The filters' padding is zero, which an infinity of x would turn into NaN.
    const bool is_padding = kAllPieces % 2 != 0 && piece == kAllPieces;
    const u32 filters = shared_ +
                        (lane_index() / 16 * 8 + lane_index() % 8) * kLayout.filter_pitch() +
                        32 * step + lane_index() / 8 % 2 * 16;
    u32 a[kFragments][4];
    u32 b[4];
#pragma unroll
    for (int j = 0; j < kColumns; j += 8) {
      if (j % 16 == 0) load_matrices(b, filters + j * kLayout.filter_pitch());
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        if (j % (kColumns / kGroups) == 0) {
          const u32 pixel = is_padding ? shared_ + kLayout.zeros() : rows[f] + offset;
          load_matrices(a[f], pixel + group_of(j) * kPieces * 16);
        }
        mma<Config::kInput>(sums[f] + j / 2, a[f], b + j % 16 / 4);
      }
    }
  }

  const Arguments<Config>& args_;
  /// Past the staging.
  const u32 shared_;
  /// Of the padded x.
  const u32 height_;
  const u32 width_;
};

}  // namespace sateen::kernels
