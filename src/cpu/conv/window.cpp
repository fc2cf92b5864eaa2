#include "cpu/conv/window.h"

#include <algorithm>

#include "core/support.h"

namespace sateen::detail::cpu {

WindowReader::WindowReader(const Kernels& kernels, const Product& problem, std::int64_t pixels,
                           std::int64_t channels, Arena& arena)
    : kernels_(kernels), problem_(problem), copy_(arena.take<float>(pixels * channels)) {}

Window WindowReader::read(std::int64_t image, std::int64_t group, Range rows, Range columns,
                          Range channels) const {
  const Matrix& a = problem_.a;
  const std::int64_t down = a.batch_strides[Convolution::kHeight];
  std::int64_t offset = image * a.batch_strides[Convolution::kImages] +
                        group * a.batch_strides[Convolution::kGroups] +
                        channels.begin * a.column_stride;
  const auto clip = [&](const ConvAxis& axis, Range results, std::int64_t stride) {
    const std::int64_t first = results.begin * axis.stride - axis.before;
    offset += std::max<std::int64_t>(first, 0) * stride;
    return Range{std::max<std::int64_t>(-first, 0),
                 std::min(reach(axis, results.size()), axis.input - first)};
  };
  rows = clip(problem_.conv->height, rows, down);
  columns = clip(problem_.conv->width, columns, a.row_stride);
  if (rows.size() <= 0 || columns.size() <= 0) return {};

  Strided from{a.data + offset * size_of(a.dtype), a.dtype, a.row_stride, a.column_stride};
  const std::int64_t width = (channels.size() + kernels_.lanes - 1) & -kernels_.lanes;
  if (is_channels_last_float32(a) && width == channels.size()) {
    return {from.floats(), down, a.row_stride, rows, columns};
  }
  // Whole rows of a small map are one run of pixels, which transposes faster.
  const std::int64_t run = down == columns.size() * a.row_stride ? rows.size() : 1;
  for (std::int64_t row = 0; row < rows.size(); row += run, from.data += down * size_of(a.dtype)) {
    kernels_.load(from, run * columns.size(), channels.size(),
                  {copy_ + row * columns.size() * width, width});
  }
  return {copy_, columns.size() * width, width, rows, columns};
}

Region WindowReader::region(Range pixels) const {
  const Matrix& a = problem_.a;
  const Convolution& conv = *problem_.conv;
  if (a.column_stride != 1 || a.row_stride != conv.channels) return {};
  const auto last_tap = [](const ConvAxis& axis, std::int64_t result) {
    return std::clamp<std::int64_t>(result + reach(axis, 1) - 1 - axis.before, 0, axis.input - 1);
  };
  const auto address = [&](std::int64_t pixel) {
    const std::int64_t line = pixel / problem_.m;
    const std::int64_t rows = problem_.batch[Convolution::kHeight];
    return a.data + size_of(a.dtype) * (line / rows * a.batch_strides[Convolution::kImages] +
                                        last_tap(conv.height, line % rows) *
                                            a.batch_strides[Convolution::kHeight] +
                                        last_tap(conv.width, pixel % problem_.m) * a.row_stride);
  };
  const std::byte* first = address(pixels.begin);
  const std::int64_t bytes = address(pixels.end - 1) - first;
  return bytes > 0 && bytes <= l2_bytes() / 2 ? Region{first, 1, bytes, 0} : Region{};
}

}  // namespace sateen::detail::cpu
