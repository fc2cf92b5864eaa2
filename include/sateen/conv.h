// Convolutions. Shapes are PyTorch's; channels-last is just strides.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "sateen/options.h"
#include "sateen/tensor.h"
#include "sateen/weight.h"

namespace sateen {

enum class ConvAlgorithm : std::uint8_t {
  /// The planner's choice.
  automatic,
  /// Every product of the definition, added up directly.
  gemm,
  /// For 3x3 filters whose stride and dilations are 1; anything else is refused.
  winograd,
};

/// Zeros around one axis of x.
struct Padding {
  constexpr Padding() = default;
  constexpr Padding(std::int64_t both)  // NOLINT(google-explicit-constructor)
      : before(both), after(both) {}
  constexpr Padding(std::int64_t before, std::int64_t after) : before(before), after(after) {}

  std::int64_t before = 0;
  std::int64_t after = 0;
};

/// Pairs are for the height, then the width.
struct Conv2d {
  std::array<std::int64_t, 2> stride = {1, 1};
  std::array<Padding, 2> padding = {};
  /// In place of `padding`: the least that gives ceil(size / stride) results, any odd one after.
  bool same_padding = false;
  std::array<std::int64_t, 2> dilation = {1, 1};
  std::int64_t groups = 1;
  /// Spreads x's elements this far apart, with zeros between them, before it is padded.
  std::array<std::int64_t, 2> input_dilation = {1, 1};
  /// Reverses the filter along both axes.
  bool flip = false;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
};

struct Conv1d {
  std::int64_t stride = 1;
  Padding padding = {};
  bool same_padding = false;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  std::int64_t input_dilation = 1;
  bool flip = false;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
};

struct ConvTranspose2d {
  std::array<std::int64_t, 2> stride = {1, 1};
  /// Taken off the result.
  std::array<Padding, 2> padding = {};
  /// Added after the result; less than the stride or the dilation.
  std::array<std::int64_t, 2> output_padding = {0, 0};
  std::array<std::int64_t, 2> dilation = {1, 1};
  std::int64_t groups = 1;
  /// Reverses the filter along both axes.
  bool flip = false;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
};

/// out = epilogue(x * weight + bias), for x [N, C, H, W] or [C, H, W], weight [K, C / groups, R,
/// S], raw or packed, bias [K] and out [N, K, OH, OW] or [K, OH, OW].
///
/// A quantised weight is a filter with one tap, and takes no padding and no groups.
/// Types, overlap and the epilogue are as for `linear`, but `chunk` and `sparsify` are refused.
SATEEN_API void conv2d(const TensorView& x, const Weight& weight,
                       const std::optional<TensorView>& bias, Outputs out, const Conv2d& conv = {},
                       const Options& options = {});
/// The same for x [N, C, L] or [C, L] and weight [K, C / groups, S].
SATEEN_API void conv1d(const TensorView& x, const Weight& weight,
                       const std::optional<TensorView>& bias, Outputs out, const Conv1d& conv = {},
                       const Options& options = {});
/// The transpose of `conv2d`, for weight [C, K / groups, R, S].
SATEEN_API void conv_transpose2d(const TensorView& x, const Weight& weight,
                                 const std::optional<TensorView>& bias, Outputs out,
                                 const ConvTranspose2d& conv = {}, const Options& options = {});

/// These check the same arguments and say how the call would run, without running or compiling.
SATEEN_API Explanation explain_conv2d(const TensorView& x, const Weight& weight,
                                      const std::optional<TensorView>& bias, Outputs out,
                                      const Conv2d& conv = {}, const Options& options = {});
SATEEN_API Explanation explain_conv1d(const TensorView& x, const Weight& weight,
                                      const std::optional<TensorView>& bias, Outputs out,
                                      const Conv1d& conv = {}, const Options& options = {});
SATEEN_API Explanation explain_conv_transpose2d(const TensorView& x, const Weight& weight,
                                                const std::optional<TensorView>& bias, Outputs out,
                                                const ConvTranspose2d& conv = {},
                                                const Options& options = {});

/// The shape of the product. They throw ValueError if the shapes or the parameters do not fit.
SATEEN_API Dims conv2d_shape(const Dims& x, const Dims& weight, const Conv2d& conv = {});
SATEEN_API Dims conv1d_shape(const Dims& x, const Dims& weight, const Conv1d& conv = {});
SATEEN_API Dims conv_transpose2d_shape(const Dims& x, const Dims& weight,
                                       const ConvTranspose2d& conv = {});

}  // namespace sateen
