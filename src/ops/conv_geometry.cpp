#include "ops/conv_geometry.h"

#include <algorithm>

#include "ops/checks.h"

namespace sateen::detail {
namespace {

// Kernels work out places in 32 bits.
constexpr std::int64_t kMaxPlace = (std::int64_t{1} << 30) - 1;

class GeometryBuilder {
 public:
  GeometryBuilder(ConvGeometry geometry, const Dims& x, const Dims& weight)
      : g_(geometry), x_(x), weight_(weight) {
    const int rank = g_.has_height ? 4 : 3;
    if (x.size() != rank && x.size() != rank - 1) {
      refuse(g_.operation, "x has shape ", x, "; it must be ",
             g_.has_height ? "[N, C, H, W] or [C, H, W]" : "[N, C, L] or [C, L]");
    }
    if (weight.size() != rank) {
      const char* axes = g_.transposed ? "[C, K / groups, R, S]" : "[K, C / groups, R, S]";
      refuse(g_.operation, "weight has shape ", weight, "; it must be ",
             g_.has_height ? axes : "[K, C / groups, S]");
    }
    if (std::ranges::min(x) < 0 || std::ranges::min(weight) < 0) {
      refuse_shapes("; no size may be negative");
    }
    g_.has_images = x.size() == rank;
    g_.shape = x;
    divide_channels();
  }

  void check_range(std::string_view name, std::int64_t value, std::int64_t least) const {
    if (value < least || value > kMaxPlace) {
      refuse(g_.operation, name, " is ", value, "; it must be from ", least, " to ", kMaxPlace);
    }
  }

  /// The axis with its sizes and steps. `index` is 0 for the height and 1 for the width.
  ConvAxis& begin_axis(int index, std::int64_t stride, std::int64_t dilation,
                       std::int64_t input_dilation, Padding padding) {
    check_range("stride", stride, 1);
    check_range("dilation", dilation, 1);
    check_range(g_.transposed ? "stride" : "input_dilation", input_dilation, 1);
    check_range("padding", padding.before, 0);
    check_range("padding", padding.after, 0);
    ConvAxis& axis = g_.axes[index];
    axis = {x_[x_.size() - 2 + index],
            weight_[weight_.size() - 2 + index],
            stride,
            dilation,
            0,
            input_dilation};
    if (axis.taps == 0) refuse_shapes("; the filter must have at least one tap along each axis");
    if (std::max(axis.input, axis.taps) > kMaxPlace) refuse_length(index);
    return axis;
  }

  static std::int64_t span(const ConvAxis& axis) { return (axis.taps - 1) * axis.dilation + 1; }
  static std::int64_t length(const ConvAxis& axis) {
    return axis.input == 0 ? 0 : (axis.input - 1) * axis.input_dilation + 1;
  }

  /// The padding may be negative here.
  void end_axis(int index, Padding padding) {
    ConvAxis& axis = g_.axes[index];
    const std::int64_t padded = padding.before + length(axis) + padding.after;
    if (std::max({length(axis), span(axis), padded}) > kMaxPlace) refuse_length(index);
    if (padded < span(axis) && g_.transposed) {
      refuse_shapes("; the padding leaves the result a ", name_of(index), " of ",
                    padded - span(axis) + 1);
    }
    if (padded < span(axis)) {
      refuse_shapes("; the filter spans ", span(axis), ", more than the padded ", name_of(index),
                    " of x, ", padded);
    }
    axis.before = padding.before;
    g_.shape[x_.size() - 2 + index] = (padded - span(axis)) / axis.stride + 1;
  }

  void add_axis(int index, const Conv2d& conv) {
    Padding padding = conv.padding[index];
    const ConvAxis& axis = begin_axis(index, conv.stride[index], conv.dilation[index],
                                      conv.input_dilation[index], padding);
    if (conv.same_padding) {
      if (padding.before != 0 || padding.after != 0) {
        refuse(g_.operation, "both padding and same_padding are set; choose one");
      }
      const std::int64_t reach =
          (ceil_div(length(axis), axis.stride) - 1) * axis.stride + span(axis);
      const std::int64_t total = std::max<std::int64_t>(reach - length(axis), 0);
      padding = {total / 2, total - total / 2};
    }
    end_axis(index, padding);
  }

  [[nodiscard]] ConvGeometry finish() const {
    const auto& [height, width] = g_.axes;
    if (g_.algorithm > ConvAlgorithm::winograd) refuse(g_.operation, "the algorithm is unknown");
    if (g_.algorithm == ConvAlgorithm::winograd &&
        !Convolution{0, height, width}.suits_winograd()) {
      const Dims spread{height.input_dilation, width.input_dilation};
      refuse(g_.operation,
             "Winograd needs a 3x3 filter whose stride and dilations are 1, and this is ",
             height.taps, "x", width.taps, " with stride ",
             g_.transposed ? spread : Dims{height.stride, width.stride}, ", dilation ",
             Dims{height.dilation, width.dilation},
             g_.transposed ? "" : concat(" and input_dilation ", spread),
             "; leave the algorithm to the planner");
    }
    return g_;
  }

 private:
  void divide_channels() {
    if (g_.groups < 1) refuse(g_.operation, "groups is ", g_.groups, "; it must be at least 1");
    if (weight_[0] % g_.groups != 0) {
      refuse(g_.operation, "weight has shape ", weight_, " and groups is ", g_.groups,
             "; its first axis must be a multiple of groups");
    }
    g_.filters = g_.transposed ? weight_[1] : weight_[0] / g_.groups;
    g_.channels = g_.transposed ? weight_[0] / g_.groups : weight_[1];
    const std::int64_t channels = x_[g_.channel_axis()];
    if (channels % g_.groups != 0 || channels / g_.groups != g_.channels) {
      refuse_shapes("; x's ", channels, " channels must be the weight's ",
                    g_.transposed ? "first axis" : concat("second axis times groups, ", g_.groups));
    }
    if (g_.filters > std::numeric_limits<std::int64_t>::max() / g_.groups) {
      refuse_shapes("; with ", g_.groups, " groups no memory can hold the result");
    }
    g_.shape[g_.channel_axis()] = g_.filters * g_.groups;
  }

  [[nodiscard]] const char* name_of(int index) const {
    if (!g_.has_height) return "length";
    return index == 0 ? "height" : "width";
  }
  template <class... Parts>
  [[noreturn]] void refuse_shapes(const Parts&... parts) const {
    refuse(g_.operation, "x has shape ", x_, " and weight ", weight_, parts...);
  }
  [[noreturn]] void refuse_length(int index) const {
    refuse_shapes("; with padding and dilation, the ", name_of(index), " must be at most ",
                  kMaxPlace);
  }

  ConvGeometry g_;
  const Dims& x_;
  const Dims& weight_;
};

}  // namespace

Dims ConvGeometry::in_four_axes(const Dims& values, std::int64_t absent) const {
  return {has_images ? values[0] : absent, values[channel_axis()],
          has_height ? values[values.size() - 2] : absent, values.back()};
}

ConvGeometry conv_geometry(const Dims& x, const Dims& weight, const Conv2d& conv) {
  GeometryBuilder builder({.operation = "conv2d",
                           .flip = conv.flip,
                           .algorithm = conv.algorithm,
                           .groups = conv.groups},
                          x, weight);
  builder.add_axis(0, conv);
  builder.add_axis(1, conv);
  return builder.finish();
}

ConvGeometry conv_geometry(const Dims& x, const Dims& weight, const Conv1d& conv) {
  GeometryBuilder builder({.operation = "conv1d",
                           .has_height = false,
                           .flip = conv.flip,
                           .algorithm = conv.algorithm,
                           .groups = conv.groups},
                          x, weight);
  builder.add_axis(1, {.stride = {1, conv.stride},
                       .padding = {Padding{}, conv.padding},
                       .same_padding = conv.same_padding,
                       .dilation = {1, conv.dilation},
                       .input_dilation = {1, conv.input_dilation}});
  return builder.finish();
}

/// It is the convolution of a dilated input with the flipped filter.
ConvGeometry conv_geometry(const Dims& x, const Dims& weight, const ConvTranspose2d& conv) {
  constexpr std::string_view kOperation = "conv_transpose2d";
  GeometryBuilder builder({.operation = kOperation,
                           .transposed = true,
                           .flip = !conv.flip,
                           .algorithm = conv.algorithm,
                           .groups = conv.groups},
                          x, weight);
  for (int index = 0; index < 2; ++index) {
    const auto [before, after] = conv.padding[index];
    const ConvAxis& axis =
        builder.begin_axis(index, 1, conv.dilation[index], conv.stride[index], {before, after});
    const std::int64_t extra = conv.output_padding[index];
    if (extra < 0 || extra >= std::max(axis.input_dilation, axis.dilation)) {
      refuse(kOperation, "output_padding is ", extra, " with stride ", axis.input_dilation,
             " and dilation ", axis.dilation, "; it must be at least 0, and less than one of them");
    }
    if (axis.input == 0) {
      refuse(kOperation, "x has shape ", x, "; its height and width must be at least 1");
    }
    const std::int64_t full = GeometryBuilder::span(axis) - 1;
    builder.end_axis(index, {full - before, full - after + extra});
  }
  return builder.finish();
}

}  // namespace sateen::detail
