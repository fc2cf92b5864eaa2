// The loops of convolutions whose groups are narrow or single channels, with filters in the lanes.
#if defined(SATEEN_CPU_DEPTHWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SATEEN_CPU_DEPTHWISE_INL_H
#undef SATEEN_CPU_DEPTHWISE_INL_H
#else
#define SATEEN_CPU_DEPTHWISE_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <utility>

#include "cpu/simd/elements-inl.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sateen::detail::cpu::HWY_NAMESPACE {

/// Any filter: each multiply-add loads its own pixel.
template <int kPixels, int kVectors>
struct DepthwiseProducts {
  static void run(const TileProduct& tile, const DepthwiseStrip& strip, int panel) {
    const Floats d;
    Vector sums[kPixels][kVectors];
    SATEEN_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) sums[pixel][v] = hn::Zero(d);
    }

    HWY_ALIGN static constexpr float kPadding[kPanelColumns] = {};
    const Window& window = strip.window;
    const ConvAxis& height = strip.conv.height;
    const ConvAxis& width = strip.conv.width;
    const float* b = tile.b.from(panel).first.floats();
    const std::int64_t left = strip.x - window.columns.begin;
    const std::int64_t right =
        left + (kPixels - 1) * width.stride + (width.taps - 1) * width.dilation;
    const bool clear_of_the_sides = left >= 0 && right < window.columns.size();
    const std::int64_t pixel_step = width.stride * window.pixel_stride;
    for (std::int64_t r = 0; r < height.taps; ++r) {
      const std::int64_t y = strip.y + r * height.dilation - window.rows.begin;
      const std::uint64_t present = y >= 0 && y < window.rows.size() ? window.columns.size() : 0;
      const std::int64_t row = y * window.row_stride + panel * kPanelColumns;
      for (std::int64_t s = 0; s < width.taps; ++s, b += tile.b.first.row_stride) {
        Vector weights[kVectors];
        SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = hn::Load(d, b + v * kLanes);
        std::int64_t x = left + s * width.dilation;
        if (clear_of_the_sides && present > 0) {
          const float* a = window.data + (row + x * window.pixel_stride);
          SATEEN_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
            SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
              sums[pixel][v] = hn::MulAdd(hn::LoadU(d, a + pixel * pixel_step + v * kLanes),
                                          weights[v], sums[pixel][v]);
            }
          }
          continue;
        }
        SATEEN_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel, x += width.stride) {
          const float* a = static_cast<std::uint64_t>(x) < present
                               ? window.data + (row + x * window.pixel_stride)
                               : kPadding;
          SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[pixel][v] = hn::MulAdd(hn::LoadU(d, a + v * kLanes), weights[v], sums[pixel][v]);
          }
        }
      }
    }

    const Rows out = {tile.sums.data + panel * kPanelColumns, tile.sums.stride};
    SATEEN_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      SATEEN_UNROLL for (int v = 0; v < kVectors; ++v) {
        hn::Store(sums[pixel][v], d, out.data + pixel * out.stride + v * kLanes);
      }
    }
  }
};

template <int... kShape>
constexpr auto depthwise_loops(std::integer_sequence<int, kShape...> /*shapes*/) {
  return std::array{
      &DepthwiseProducts<kShape / kPanelVectors + 1, kShape % kPanelVectors + 1>::run...};
}

/// How many groups a vector of filters belongs to.
enum class Groups : std::uint8_t { one_each, several, one };

/// Gives each lane one channel of its own group.
template <Groups kGroups>
class GroupChannel {
 public:
  /// For the vector of filters from `first`, in groups of `channels`, which is a power of two.
  HWY_INLINE GroupChannel(int first, int channels, int channel)
      : offset_(kGroups == Groups::one ? (first & -channels) + channel : first) {
    if constexpr (kGroups == Groups::several) {
      const hn::RebindToSigned<Floats> d;
      const auto lanes = (hn::Iota(d, 0) & hn::Set(d, -channels)) + hn::Set(d, channel);
      lanes_ = hn::IndicesFromVec(Floats(), lanes);
    }
  }

  [[nodiscard]] HWY_INLINE Vector of(const float* pixel) const {
    if constexpr (kGroups == Groups::one) return hn::Set(Floats(), pixel[offset_]);
    const Vector own = hn::LoadU(Floats(), pixel + offset_);
    if constexpr (kGroups == Groups::several) return hn::TableLookupLanes(own, lanes_);
    return own;
  }

 private:
  int offset_;
  decltype(hn::SetTableIndices(Floats(), static_cast<const std::int32_t*>(nullptr))) lanes_{};
};

/// A row of the filter stays in registers, so each pixel is loaded once for all of its taps.
template <int kTaps, int kStride, int kPixels, Groups kGroups>
struct SlidingProducts {
  static constexpr int kReach = (kPixels - 1) * kStride + kTaps;

  /// The tile may have fewer pixels.
  static void run(const TileProduct& tile, const DepthwiseStrip& strip) {
    const Range columns = strip.window.columns;
    const ConvAxis& height = strip.conv.height;
    const bool clear = strip.x >= columns.begin && strip.x + kReach <= columns.end &&
                       strip.y >= strip.window.rows.begin &&
                       strip.y + (height.taps - 1) * height.dilation < strip.window.rows.end;
    clear ? all_channels<false>(tile, strip) : all_channels<true>(tile, strip);
  }

  template <bool kPadded>
  static HWY_INLINE void all_channels(const TileProduct& tile, const DepthwiseStrip& strip) {
    const Floats d;
    const Window window = strip.window;
    const ConvAxis height = strip.conv.height;
    const std::int64_t left = strip.x - window.columns.begin;
    const std::int64_t top = strip.y - window.rows.begin;
    const std::int64_t b_stride = tile.b.first.row_stride;
    const int channels = kGroups == Groups::one_each ? 1 : static_cast<int>(strip.conv.channels);
    for (int filter = 0; filter < tile.columns; filter += kLanes) {
      Vector sums[kPixels];
      SATEEN_UNROLL for (Vector& sum : sums) sum = hn::Zero(d);
      const float* b = tile.b.from(filter / kPanelColumns).first.floats() + filter % kPanelColumns;
      for (std::int64_t r = 0, y = top; r < height.taps; ++r, y += height.dilation) {
        const std::uint64_t present = y >= 0 && y < window.rows.size() ? window.columns.size() : 0;
        for (int c = 0; c < channels; ++c) {
          Vector weights[kTaps];
          SATEEN_UNROLL for (int s = 0; s < kTaps; ++s) {
            weights[s] = hn::Load(d, b + (s * channels + c) * b_stride);
          }
          const GroupChannel<kGroups> channel(filter, channels, c);
          std::int64_t at = y * window.row_stride + left * window.pixel_stride;
          SATEEN_UNROLL for (int x = 0; x < kReach; ++x, at += window.pixel_stride) {
            const Vector a = !kPadded || static_cast<std::uint64_t>(left + x) < present
                                 ? channel.of(window.data + at)
                                 : hn::Zero(d);
            SATEEN_UNROLL for (int s = 0; s < kTaps; ++s) {
              const int pixel = (x - s) / kStride;
              if (x < s || (x - s) % kStride != 0 || pixel >= kPixels) continue;
              sums[pixel] = hn::MulAdd(a, weights[s], sums[pixel]);
            }
          }
        }
        b += b_stride * kTaps * channels;
      }
      store(tile, filter, sums);
    }
  }

  static HWY_INLINE void store(const TileProduct& tile, int channel, Vector (&sums)[kPixels]) {
    const int pixels = tile.rows;
    Rows out = tile.sums;
    int lanes = kLanes;
    if (const Finish* finish = tile.finish) {
      lanes = tile.columns - channel;
      for (int i = 0; i < finish->count; ++i) {
        const Rows addend = finish->addends[i];
        SATEEN_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
          if (pixel >= pixels) break;
          sums[pixel] += load_masked(addend.data + pixel * addend.stride + channel, lanes);
        }
      }
      if (finish->relu) {
        SATEEN_UNROLL for (Vector& sum : sums) sum = operations::relu(sum);
      }
      out = finish->out;
    }
    SATEEN_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      if (pixel >= pixels) break;
      store_masked(sums[pixel], out.data + pixel * out.stride + channel, lanes);
    }
  }
};

/// Strips of 7 divide the maps that are halved from 224 pixels, and strips of 8 most others.
template <int kTaps, int kStride, Groups kGroups = Groups::one_each>
inline constexpr std::array kSlidingLoops = {&SlidingProducts<kTaps, kStride, 7, kGroups>::run,
                                             &SlidingProducts<kTaps, kStride, 8, kGroups>::run};

inline void multiply_depthwise(const TileProduct& tile, const DepthwiseStrip& first) {
  static constexpr std::array kByShape =
      depthwise_loops(std::make_integer_sequence<int, kTileRows * kPanelVectors>());
  static constexpr std::array kByFilter = {kSlidingLoops<3, 1>, kSlidingLoops<3, 2>,
                                           kSlidingLoops<5, 1>, kSlidingLoops<5, 2>,
                                           kSlidingLoops<7, 1>, kSlidingLoops<7, 2>};
  static constexpr std::array kByGroups = {
      kSlidingLoops<3, 1, Groups::several>, kSlidingLoops<3, 2, Groups::several>,
      kSlidingLoops<3, 1, Groups::one>, kSlidingLoops<3, 2, Groups::one>};
  const ConvAxis& width = first.conv.width;
  const std::int64_t channels = first.conv.channels;
  const bool sliding = slides(first.conv);
  const int most = !sliding ? kTileRows : tile.rows % 7 == 0 && tile.rows % 8 != 0 ? 7 : 8;
  TileProduct part = tile;
  DepthwiseStrip strip = first;
  Finish finish = tile.finish != nullptr ? *tile.finish : Finish{};
  if (tile.finish != nullptr) part.finish = &finish;
  for (int left = tile.rows; left > 0; left -= most, strip.x += most * width.stride) {
    part.rows = HWY_MIN(left, most);
    if (channels > 1) {
      kByGroups[(channels < kLanes ? 0 : 2) + width.stride - 1][part.rows / 8](part, strip);
    } else if (sliding) {
      kByFilter[width.taps - 3 + width.stride - 1][part.rows / 8](part, strip);
    } else {
      for (int panel = 0; panel * kPanelColumns < tile.columns; ++panel) {
        kByShape[shape_of(part, panel)](part, strip, panel);
      }
    }
    part.sums.data += part.rows * part.sums.stride;
    finish.skip(part.rows);
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
