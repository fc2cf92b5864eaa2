// The shapes and parameters of the three convolutions, checked and brought to one form.
#pragma once

#include <string_view>

#include "core/convolution.h"

namespace sateen::detail {

struct ConvGeometry {
  std::string_view operation;
  /// The result's, in the caller's axes.
  Dims shape = {};
  bool has_images = true;
  bool has_height = true;
  /// The weight is [C, K / groups, R, S].
  bool transposed = false;
  bool flip = false;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;

  std::int64_t groups = 1;
  /// Of one group.
  std::int64_t channels = 0;
  std::int64_t filters = 0;
  /// The height and the width, without their tap strides.
  std::array<ConvAxis, 2> axes = {};

  [[nodiscard]] int channel_axis() const { return has_images ? 1 : 0; }
  /// A shape or strides in the caller's axes as [N, C, H, W], with `absent` for those it lacks.
  [[nodiscard]] Dims in_four_axes(const Dims& values, std::int64_t absent) const;
};

ConvGeometry conv_geometry(const Dims& x, const Dims& weight, const Conv2d& conv);
ConvGeometry conv_geometry(const Dims& x, const Dims& weight, const Conv1d& conv);
ConvGeometry conv_geometry(const Dims& x, const Dims& weight, const ConvTranspose2d& conv);

}  // namespace sateen::detail
