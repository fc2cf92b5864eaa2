// The loop of a depthwise convolution, with channels in the lanes.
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

inline void multiply_depthwise(const TileProduct& tile, const DepthwiseStrip& strip) {
  static constexpr std::array kByShape =
      depthwise_loops(std::make_integer_sequence<int, kTileRows * kPanelVectors>());
  for (int panel = 0; panel * kPanelColumns < tile.columns; ++panel) {
    kByShape[shape_of(tile, panel)](tile, strip, panel);
  }
}

}  // namespace sateen::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
