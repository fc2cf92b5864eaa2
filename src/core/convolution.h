// What makes a Product a convolution.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "sateen/conv.h"

namespace sateen::detail {

struct Product;

/// A back end's numbers for the forms that a packed filter holds, once it has room for no more.
/// Until then they are 0.
using HeldForms = std::array<std::uint8_t, 3>;

/// The copies of a packed filter that its back end has laid out or transformed. Which are needed
/// depends on how the filter is used, so they are made on first use, by any thread.
class FilterLayouts {
 public:
  virtual ~FilterLayouts() = default;
  [[nodiscard]] virtual std::size_t bytes() const = 0;
  /// A keeper of the same kind that holds nothing yet, for copies that are not to last.
  [[nodiscard]] virtual std::unique_ptr<FilterLayouts> blank() const = 0;
  [[nodiscard]] virtual HeldForms held(const Product& /*problem*/) const { return {}; }
};

/// The height or the width. Tap t of result o reads place p = o * stride + t * dilation - before,
/// which holds x's element p / input_dilation if that is whole and below `input`, and else zero.
///
/// Every member, and every place, is less than 2^30 in magnitude.
struct ConvAxis {
  std::int64_t input = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  /// May be negative.
  std::int64_t before = 0;
  /// Mostly 1: unless the back end joins its phases, a dilated input is split into them.
  std::int64_t input_dilation = 1;
  /// From one tap of the weight to the next, in elements: negative for a flip.
  std::int64_t tap_stride = 0;
};

/// Of `results` that are `stride` elements apart, result o is of phase (o + crop) % count.
struct PhaseAxis {
  std::int64_t count = 1;
  std::int64_t crop = 0;
  std::int64_t results = 0;
  std::int64_t stride = 0;
};

/// Where the results go if the columns are `filters` for each phase down and across.
struct Phases {
  std::int64_t filters = 0;
  std::int64_t image_stride = 0;
  PhaseAxis height;
  PhaseAxis width;
};

/// The problem's axes are then fixed, and any of their sizes may be 1:
///
///     batch = {images, groups, result's height}, m = result's width, n = a group's filters.
///
/// k is a group's channels times the taps, and at least 1. parts is 1, and nothing is sparse.
/// `a` is x, whose strides for the height and the rows step through x's own rows and columns; its
/// columns are a group's channels. `b` is the first tap: filters by channels, with a batch stride
/// for the groups. It is always a plain strided array, also where Product::packed is set.
struct Convolution {
  static constexpr int kImages = 0;
  static constexpr int kGroups = 1;
  static constexpr int kHeight = 2;

  /// Of one group.
  std::int64_t channels = 0;
  ConvAxis height;
  ConvAxis width;
  /// Only candidates of this kind may be offered. It is `winograd` only if `suits_winograd`.
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  /// Set if and only if Product::packed is. Plans are shared between weights, so none may keep it.
  FilterLayouts* layouts = nullptr;
  /// A plan that needs another form would evict one of these.
  HeldForms held = {};
  /// Only a back end sets these, where it makes the filters of all phases or groups the columns.
  Phases phases = {};
  std::int64_t groups_in_columns = 1;

  [[nodiscard]] std::int64_t taps() const { return height.taps * width.taps; }
  [[nodiscard]] bool dilates_input() const {
    return height.input_dilation > 1 || width.input_dilation > 1;
  }
  [[nodiscard]] bool suits_winograd() const {
    const auto suits = [](const ConvAxis& axis) {
      return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.input_dilation == 1;
    };
    return suits(height) && suits(width);
  }
};

/// For groups of one channel: the same problem with its groups as the columns of x and of the
/// result, and a group's filters in the place of the groups.
Product across_groups(Product problem);

/// Tells apart the ways in which problems read one packed filter: its address, sizes and strides.
using FilterView = std::array<std::int64_t, 13>;
FilterView filter_view(const Product& problem);

}  // namespace sateen::detail
