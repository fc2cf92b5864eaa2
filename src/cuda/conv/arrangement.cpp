#include "cuda/conv/arrangement.h"

#include <algorithm>
#include <numeric>

#include "core/support.h"
#include "cuda/conv/phases.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

void for_each_port(Product& p, const auto& visit) {
  for (auto* matrices : {&p.outputs, &p.operands, &p.indices}) {
    std::ranges::for_each(*matrices, visit);
  }
}

/// Returns whether the axis could be merged.
bool merge_into_rows(Product& p, int axis) {
  if (p.batch[axis] == 1) return true;
  bool continues = true;
  for_each_port(p, [&](const Matrix& matrix) {
    continues = continues && (p.m == 1 || matrix.batch_strides[axis] == p.m * matrix.row_stride);
  });
  if (!continues) return false;
  for_each_port(p, [&](Matrix& matrix) {
    const std::int64_t stride = std::exchange(matrix.batch_strides[axis], 0);
    if (p.m == 1) matrix.row_stride = stride;
  });
  p.m *= std::exchange(p.batch[axis], 1);
  return true;
}

/// The width becomes a count of steps along x's memory. No patch reaches the padding there, so
/// nothing needs the true place.
void make_runs_channels(Product& p, FilterLayout layout) {
  Convolution& conv = *p.conv;
  const bool by_channel = layout == FilterLayout::channel_rows;
  const std::int64_t next_patch = conv.width.stride * p.a.row_stride;
  const std::int64_t next_run = by_channel ? p.a.column_stride : 0;
  const std::int64_t runs = by_channel ? conv.channels : 1;
  const std::int64_t step = std::gcd(next_patch, next_run);
  conv.channels = conv.channels * conv.width.taps / runs;
  conv.width = {.input = ((p.m - 1) * next_patch + (runs - 1) * next_run) / step + 1,
                .taps = runs,
                .stride = next_patch / step,
                .dilation = next_run / step,
                .tap_stride = conv.channels};
  p.a.row_stride = step;
  p.a.column_stride = p.b.column_stride = 1;
}

}  // namespace

std::optional<FilterLayout> layout_of_runs(const Product& p) {
  const Convolution& conv = *p.conv;
  const ConvAxis& width = conv.width;
  const std::int64_t last = (p.m - 1) * width.stride + width.taps - 1;
  if (width.taps == 1 || width.dilation != 1 || width.before != 0 || last >= width.input) return {};

  const bool by_pixel =
      (conv.channels == 1 || p.a.column_stride == 1) && p.a.row_stride == conv.channels;
  const bool by_channel = p.a.row_stride == 1 && p.a.column_stride > 0 &&
                          p.a.column_stride < (std::int64_t{1} << 29) / conv.channels &&
                          width.input < std::int64_t{1} << 29;
  if (!by_pixel && !by_channel) return {};
  const FilterLayout layout = by_pixel ? FilterLayout::pixel_rows : FilterLayout::channel_rows;
  Product runs = p;
  make_runs_channels(runs, layout);
  if (!has_whole_pieces(runs.a, runs.conv->channels)) return {};
  return layout;
}

Arrangement::Arrangement(const Product& p, const ConvForm& form) : form_(form) {
  if (form.filter != FilterLayout::given) filter_copy_.emplace(p, form.filter);
  if (!form.copies_x) return;
  const Convolution& conv = *p.conv;
  Matrix x = p.a;
  Dims batch = p.batch;
  batch[Convolution::kHeight] = conv.height.input;
  std::int64_t pixels = conv.width.input;
  copies_whole_maps_ = x.batch_strides[Convolution::kHeight] == pixels * x.row_stride;
  if (copies_whole_maps_) {
    pixels *= std::exchange(batch[Convolution::kHeight], 1);
    x.batch_strides[Convolution::kHeight] = 0;
  }
  x_copy_.emplace(x, pixels, conv.channels, batch, false);
}

Product Arrangement::apply(Product p, std::byte* x, std::byte* filter) const {
  if (form_.filter == FilterLayout::phases) p = with_joined_phases(std::move(p));
  Convolution& conv = *p.conv;
  if (x_copy_) {
    p.a = x_copy_->copy_at(x);
    if (copies_whole_maps_)
      p.a.batch_strides[Convolution::kHeight] = conv.width.input * p.a.row_stride;
  }
  if (filter_copy_) filter_copy_->replace(p, filter);
  if (form_.filter == FilterLayout::pixel_rows || form_.filter == FilterLayout::channel_rows) {
    make_runs_channels(p, form_.filter);
  }
  p.k = conv.taps() * round_up(conv.channels, form_.channel_multiple);
  if (form_.axes != ConvForm::Axes::given && form_.axes != ConvForm::Axes::pixels)
    conv.groups_in_columns = p.batch[Convolution::kGroups];
  if (form_.axes == ConvForm::Axes::depthwise) p = across_groups(std::move(p));
  const bool both = form_.axes == ConvForm::Axes::all_filters_and_pixels;
  if (both || form_.axes == ConvForm::Axes::all_filters)
    p.n *= std::exchange(p.batch[Convolution::kGroups], 1);
  if ((both || form_.axes == ConvForm::Axes::pixels) && merge_into_rows(p, Convolution::kHeight)) {
    merge_into_rows(p, Convolution::kImages);
  }
  return p;
}

}  // namespace sateen::detail::cuda
