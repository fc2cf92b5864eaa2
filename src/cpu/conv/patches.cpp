#include "cpu/conv/patches.h"

#include <algorithm>
#include <utility>

#include "core/support.h"

namespace sateen::detail::cpu {
namespace {

bool lies_within(const ConvAxis& axis, std::int64_t place) {
  return place >= 0 && place + (axis.taps - 1) * axis.dilation < axis.input;
}

/// The taps that meet x, if the first is at `place`.
Range taps_within(const ConvAxis& axis, std::int64_t place) {
  const auto before = [&](std::int64_t limit) {
    return std::clamp<std::int64_t>(ceil_div(limit - place, axis.dilation), 0, axis.taps);
  };
  return {before(0), before(axis.input)};
}

/// The element of x at a place, or -1 for a zero.
std::int64_t element_at(const ConvAxis& axis, std::int64_t place) {
  if (axis.input_dilation > 1) {
    place = place % axis.input_dilation == 0 ? place / axis.input_dilation : -1;
  }
  return place >= 0 && place < axis.input ? place : -1;
}

}  // namespace

PatchStrip::PatchStrip(const Kernels& kernels, const Product& problem, std::int64_t depth,
                       Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      conv_(*problem.conv),
      // A load may write a vector too many.
      copy_{nullptr, round_up(depth, kMaxLanes) + kMaxLanes},
      offsets_(arena.take<std::int64_t>(depth)) {
  copy_.data = arena.take<float>(kTileRows * copy_.stride);
}

void PatchStrip::read(std::int64_t pixel, int rows, const Block& block) {
  const Matrix& a = problem_.a;
  const std::int64_t height = problem_.batch[Convolution::kHeight];
  std::int64_t x = pixel % problem_.m;
  std::int64_t y = pixel / problem_.m % height;
  std::int64_t offset = pixel / problem_.m / height * a.batch_strides[Convolution::kImages] +
                        block.group * a.batch_strides[Convolution::kGroups];
  std::array<Corner, kTileRows> corners;
  const bool has_offsets = a.dtype == DType::float32 && !conv_.dilates_input();
  if (has_offsets) list_offsets(block);
  in_place_ = has_offsets;
  for (int row = 0; row < rows; ++row) {
    const Corner& corner = corners[row] = {offset, y * conv_.height.stride - conv_.height.before,
                                           x * conv_.width.stride - conv_.width.before};
    in_place_ &= lies_within(conv_.height, corner.y) && lies_within(conv_.width, corner.x);
    if (in_place_) {
      patches_[row] = reinterpret_cast<const float*>(a.data) + offset +
                      corner.y * a.batch_strides[Convolution::kHeight] + corner.x * a.row_stride;
    }
    if (++x < problem_.m) continue;
    x = 0;
    if (++y < height) continue;
    y = 0;
    offset += a.batch_strides[Convolution::kImages];
  }
  if (in_place_) return;

  const bool in_vectors =
      conv_.channels > 4 && (a.column_stride == 1 || a.row_stride * conv_.width.stride == 1);
  if (has_offsets && !in_vectors) {
    for (int row = 0; row < rows; ++row) gather(corners[row], row, block);
    return;
  }
  for (int row = 0, end = 0; row < rows; row = end) {
    for (end = row + 1; end < rows && !conv_.dilates_input(); ++end) {
      if (corners[end].x <= corners[end - 1].x) break;
    }
    copy(corners[row], row, end - row, block);
  }
}

void PatchStrip::multiply(TileProduct product) const {
  if (in_place_) return kernels_.multiply_gathered(product, {patches_.data(), offsets_});
  product.a = copy_;
  kernels_.multiply_outer(product);
}

void PatchStrip::list_offsets(const Block& block) {
  if (std::exchange(listed_k_, block.k) == block.k) return;
  const Matrix& a = problem_.a;
  std::int64_t channel = block.k % conv_.channels;
  for (std::int64_t k = 0, tap = block.k / conv_.channels; k < block.depth; ++tap, channel = 0) {
    const std::int64_t offset =
        tap / conv_.width.taps * conv_.height.dilation * a.batch_strides[Convolution::kHeight] +
        tap % conv_.width.taps * conv_.width.dilation * a.row_stride;
    while (channel < conv_.channels && k < block.depth) {
      offsets_[k++] = offset + channel++ * a.column_stride;
    }
  }
}

void PatchStrip::copy(const Corner& first, int row, int rows, const Block& block) const {
  const Matrix& a = problem_.a;
  const ConvAxis& width = conv_.width;
  std::int64_t channel = block.k % conv_.channels;
  std::int64_t r = block.k / conv_.channels / width.taps;
  std::int64_t s = block.k / conv_.channels % width.taps;
  for (std::int64_t k = 0, count = 0; k < block.depth; k += count, channel = 0) {
    count = std::min(conv_.channels - channel, block.depth - k);
    const std::int64_t y = element_at(conv_.height, first.y + r * conv_.height.dilation);
    const auto x = [&](int i) {
      return element_at(width, first.x + s * width.dilation + i * width.stride);
    };
    const auto to = [&](int i) { return copy_.data + (row + i) * copy_.stride + k; };
    int begin = 0;
    int end = rows;
    while (begin < end && (y < 0 || x(begin) < 0)) std::fill_n(to(begin++), count, 0.0f);
    while (begin < end && x(end - 1) < 0) std::fill_n(to(--end), count, 0.0f);
    if (begin < end) {
      const std::int64_t offset = first.offset + y * a.batch_strides[Convolution::kHeight] +
                                  x(begin) * a.row_stride + channel * a.column_stride;
      kernels_.load({a.data + offset * size_of(a.dtype), a.dtype, width.stride * a.row_stride,
                     a.column_stride},
                    end - begin, count, {to(begin), copy_.stride});
    }
    if (++s < width.taps) continue;
    s = 0;
    ++r;
  }
}

void PatchStrip::gather(const Corner& corner, int row, const Block& block) const {
  const Matrix& a = problem_.a;
  const Range rows = taps_within(conv_.height, corner.y);
  const Range columns = taps_within(conv_.width, corner.x);
  const auto* x = reinterpret_cast<const float*>(a.data);
  const std::int64_t first =
      corner.offset + corner.y * a.batch_strides[Convolution::kHeight] + corner.x * a.row_stride;
  float* const to = copy_.data + row * copy_.stride;
  std::fill_n(to, block.depth, 0.0f);
  for (std::int64_t r = rows.begin; r < rows.end; ++r) {
    const auto k_of = [&](std::int64_t s) {
      return std::clamp<std::int64_t>((r * conv_.width.taps + s) * conv_.channels - block.k, 0,
                                      block.depth);
    };
    for (std::int64_t k = k_of(columns.begin), end = k_of(columns.end); k < end; ++k) {
      to[k] = x[first + offsets_[k]];
    }
  }
}

}  // namespace sateen::detail::cpu
