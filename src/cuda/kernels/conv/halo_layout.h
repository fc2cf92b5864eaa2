// The shared memory of halo_kernel.cuh. Both the host and the kernel include this.
#pragma once

namespace sateen::kernels {

/// After the epilogue's staging come the filters, a pixel of zeros, and the pixels of x. All are
/// made of pieces of 16 bytes. An odd pitch puts eight neighbours' pieces in distinct banks.
struct HaloLayout {
  /// Of one tap of one group.
  int pieces;
  int taps;
  /// Of a tile.
  int groups;
  int filters;

  /// A step is two pieces along k.
  [[nodiscard]] constexpr int steps() const { return (taps * pieces + 1) / 2; }
  [[nodiscard]] constexpr int filter_pitch() const { return 16 * (2 * steps() + 1); }
  [[nodiscard]] constexpr int pixel_pitch() const { return 16 * (groups * pieces | 1); }
  [[nodiscard]] constexpr int zeros() const { return filters * filter_pitch(); }
  [[nodiscard]] constexpr int first_pixel() const { return zeros() + pixel_pitch(); }
};

/// The places along one axis of the padded x, up to the last that a patch reaches.
constexpr long long padded_extent(const auto& axis, long long results) {
  return (results - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

}  // namespace sateen::kernels
