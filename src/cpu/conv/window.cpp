#include "cpu/conv/window.h"

#include <algorithm>

#include "core/support.h"

namespace sateen::detail::cpu {

WindowReader::WindowReader(const Kernels& kernels, const Problem& problem, std::int64_t pixels,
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
  if (a.dtype == DType::float32 && a.column_stride == 1 && width == channels.size()) {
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

}  // namespace sateen::detail::cpu
