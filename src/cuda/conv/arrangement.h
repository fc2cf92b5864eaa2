// Turns a convolution into the problem that a kernel solves.
#pragma once

#include <optional>

#include "cuda/conv/filter.h"
#include "cuda/product/relayout.h"

namespace sateen::detail::cuda {

struct ConvForm {
  enum class Axes : std::uint8_t {
    given,
    /// The rows run over as many of the result's rows and images as the strides allow.
    pixels,
    /// The groups are the columns, and a group's filters take their batch axis.
    depthwise,
    /// The columns are the filters of all groups, and x keeps its stride from group to group.
    all_filters,
    /// Both that and `pixels`.
    all_filters_and_pixels,
  };

  Axes axes = Axes::pixels;
  /// Along k, the channels of each tap are padded to a multiple of this.
  int channel_multiple = 1;
  /// x is first copied to the workspace, channels-last and in aligned lines.
  bool copies_x = false;
  /// With `pixel_rows` or `channel_rows`, the contiguous runs of x's patches become the channels.
  FilterLayout filter = FilterLayout::given;
};

/// The layout in which a patch's rows are whole, aligned 16-byte pieces of x, if there is one: for
/// patch embeddings, whose few channels would otherwise be padded.
std::optional<FilterLayout> layout_of_runs(const Product& problem);

class Arrangement {
 public:
  Arrangement(const Product& problem, const ConvForm& form);

  [[nodiscard]] const std::optional<Relayout>& x_copy() const { return x_copy_; }
  [[nodiscard]] const std::optional<FilterCopy>& filter_copy() const { return filter_copy_; }

  /// `x` and `filter` are the addresses of the copies that there are; any will do for planning.
  /// An axis that has gone into the rows is left with one entry.
  [[nodiscard]] Product apply(Product problem, std::byte* x = nullptr,
                              std::byte* filter = nullptr) const;

 private:
  ConvForm form_;
  std::optional<Relayout> x_copy_;
  /// The copy takes all of an image's pixels as one axis.
  bool copies_whole_maps_ = false;
  std::optional<FilterCopy> filter_copy_;
};

}  // namespace sateen::detail::cuda
