#include "cuda/runtime/tensor_map.h"

#include <bit>
#include <numeric>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

constexpr int kElementBytes = 2;
constexpr std::int64_t kMaxStride = (std::int64_t{1} << 40) / kElementBytes - 1;
constexpr std::int64_t kMaxCoordinate = (std::int64_t{1} << 31) - 1;

std::int64_t last_batch_offset(const Matrix& matrix, const Dims& batch) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < batch.size(); ++axis) {
    offset += (batch[axis] - 1) * matrix.batch_strides[axis];
  }
  return offset;
}

constexpr int kUint16 = 1;

std::uint64_t wide(std::int64_t value) { return static_cast<std::uint64_t>(value); }

/// L2 fetches 256 bytes at a time (3), or 128 (2) where rows straddle its lines.
int promotion_of(const Matrix& matrix) {
  return matrix.row_stride * kElementBytes % 128 == 0 ? 3 : 2;
}

/// 1, 2 and 3 are for rows of 32, 64 and 128 bytes.
int swizzle_of(TmaBox box) { return std::countr_zero(wide(box.columns * kElementBytes / 16)); }

/// Drivers up to CUDA 13.1 set a bit that makes TMA fault near the end of a tensor under 128 KiB.
void mend(TensorMap& map, std::int64_t elements) {
  if (driver().version <= 13010 && elements * kElementBytes < (128 << 10)) {
    map.words[1] &= ~(std::uint64_t{1} << 21);
  }
}

/// How far the first tap of the last patch lies past x's last element.
std::int64_t upper_corner(const ConvAxis& axis, std::int64_t results) {
  return (results - 1) * axis.stride - axis.before - (axis.input - 1);
}

}  // namespace

bool fits_tma_strides(const Matrix& matrix) {
  const auto in_range = [](std::int64_t stride) { return stride >= 0 && stride <= kMaxStride; };
  return in_range(matrix.row_stride) && std::ranges::all_of(matrix.batch_strides, in_range);
}

bool fits_tma(const Matrix& matrix, std::int64_t columns, const Dims& batch) {
  return has_aligned_rows(matrix, columns, 16) && fits_tma_strides(matrix) &&
         last_batch_offset(matrix, batch) / tma_batch_step(matrix) < kMaxCoordinate;
}

std::int64_t tma_batch_step(const Matrix& matrix) {
  std::int64_t step = 0;
  for (const std::int64_t stride : matrix.batch_strides) step = std::gcd(step, stride);
  return step != 0 ? step : 16 / kElementBytes;
}

TensorMap make_tensor_map(const Matrix& matrix, std::int64_t rows, std::int64_t columns,
                          const Dims& batch, TmaBox box) {
  const std::int64_t step = tma_batch_step(matrix);
  const std::int64_t last_entry = last_batch_offset(matrix, batch);
  const std::array sizes = {wide(columns), wide(rows), wide(last_entry / step + 1)};
  const std::array strides = {wide(matrix.row_stride * kElementBytes), wide(step * kElementBytes)};
  const std::array extent = {static_cast<unsigned>(box.columns), static_cast<unsigned>(box.rows),
                             1U};
  const std::array element_strides = {1U, 1U, 1U};

  return encoded_map([&](TensorMap* map) {
    check(driver().encode_tensor_map(map, kUint16, 3, matrix.data, sizes.data(), strides.data(),
                                     extent.data(), element_strides.data(), 0, swizzle_of(box),
                                     promotion_of(matrix), 0),
          "describing an array to the GPU");
    mend(*map, last_entry + (rows - 1) * matrix.row_stride + columns);
  });
}

bool fits_im2col(const Product& p) {
  // The corners and a tap's offset have eight bits each.
  const auto fits = [](const ConvAxis& axis, std::int64_t results) {
    return axis.stride <= 8 && (axis.taps - 1) * axis.dilation <= 255 &&
           std::max(std::abs(axis.before), std::abs(upper_corner(axis, results))) <= 127;
  };
  return fits(p.conv->height, p.batch[Convolution::kHeight]) && fits(p.conv->width, p.m) &&
         p.batch[Convolution::kGroups] * p.conv->channels < kMaxCoordinate;
}

TensorMap make_im2col_map(const Product& p, std::array<std::int64_t, 2> map, TmaBox box) {
  const std::int64_t channels = p.conv->channels;
  const ConvAxis& height = p.conv->height;
  const ConvAxis& width = p.conv->width;
  const std::int64_t groups = p.batch[Convolution::kGroups];
  const std::int64_t images = p.batch.product() / groups * p.m / (map[0] * map[1]);
  const std::array sizes = {wide(groups * channels), wide(width.input), wide(height.input),
                            wide(images)};
  std::array strides = {wide(p.a.row_stride), wide(p.a.batch_strides[Convolution::kHeight]),
                        wide(p.a.batch_strides[Convolution::kImages])};
  std::uint64_t span = sizes[0];
  for (std::size_t i = 0; i < strides.size(); ++i) {
    span += (sizes[i + 1] - 1) * strides[i];
    strides[i] *= kElementBytes;
  }
  const std::array lower = {static_cast<int>(-width.before), static_cast<int>(-height.before)};
  const std::array upper = {static_cast<int>(upper_corner(width, map[1])),
                            static_cast<int>(upper_corner(height, map[0]))};
  const std::array steps = {1U, static_cast<unsigned>(width.stride),
                            static_cast<unsigned>(height.stride), 1U};

  return encoded_map([&](TensorMap* result) {
    check(driver().encode_im2col_map(result, kUint16, 4, p.a.data, sizes.data(), strides.data(),
                                     lower.data(), upper.data(), box.columns, box.rows,
                                     steps.data(), 0, swizzle_of(box), promotion_of(p.a), 0),
          "describing an image to the GPU");
    mend(*result, static_cast<std::int64_t>(span));
  });
}

}  // namespace sateen::detail::cuda
