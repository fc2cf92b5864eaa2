// What the vector kernels for convolutions take.
#pragma once

#include <cstdint>

#include "core/convolution.h"
#include "cpu/runtime/cut.h"

namespace sateen::detail::cpu {

/// Some channels of a rectangle of x, as whole vectors of float32. Outside `rows` and `columns`,
/// which count from its corner, it is padding.
struct Window {
  /// The first pixel that is not padding.
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t pixel_stride = 0;
  Range rows;
  Range columns;
};

/// Applies one of Winograd's matrices to each of some lines of pixels, channel by channel.
struct LineTransform {
  template <class T>
  struct Lines {
    T* data;
    /// From one pixel of a line to the next, and from one line to the next.
    std::int64_t stride;
    std::int64_t step;
  };

  std::int64_t lines = 0;
  /// Rounded up to whole vectors.
  std::int64_t channels = 0;
  /// Starts at the first pixel that is present.
  Lines<const float> from;
  Lines<float> to;
  /// The other pixels of `from` are zero.
  Range present = {0, INT64_MAX};
};

/// Channels whose products are summed in registers. Shorter sums round less.
inline constexpr int kWinogradDepth = 128;
/// The width of the tiles of a RowProduct.
inline constexpr int kFusedResults = 4;

/// For each point of a row of Winograd's tile, sums = a @ b or sums += a @ b.
struct RowProduct {
  int tiles = 0;
  int columns = 0;
  std::int64_t depth = 0;
  /// Rows of kWinogradDepth floats. A step leads to the next point.
  const float* a = nullptr;
  std::int64_t a_step = 0;
  /// Not yet transformed along the row: a matrix for each of the three taps.
  const float* b = nullptr;
  /// Also that of the sums.
  std::int64_t b_stride = 0;
  float* sums = nullptr;
  std::int64_t sums_step = 0;
  bool accumulate = false;
};

/// Whether a depthwise filter has a loop that slides along its rows. Only those take a `Finish`.
inline bool slides(const Convolution& conv) {
  const ConvAxis& width = conv.width;
  return width.dilation == 1 && width.stride <= 2 &&
         (width.taps == 3 || width.taps == 5 || width.taps == 7);
}

/// Consecutive results in one row of a depthwise convolution.
struct DepthwiseStrip {
  const Convolution& conv;
  const Window& window;
  /// The place in the window of the first result's first tap.
  std::int64_t y = 0;
  std::int64_t x = 0;
};

}  // namespace sateen::detail::cpu
