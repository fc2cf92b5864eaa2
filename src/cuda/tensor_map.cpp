#include "cuda/tensor_map.h"

#include <bit>
#include <numeric>

#include "cuda/driver.h"
#include "cuda/layout.h"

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

}  // namespace

bool fits_tma(const Matrix& matrix, std::int64_t columns, const Dims& batch) {
  const auto in_range = [](std::int64_t stride) { return stride >= 0 && stride <= kMaxStride; };
  return has_aligned_rows(matrix, columns, 16) && in_range(matrix.row_stride) &&
         std::ranges::all_of(matrix.batch_strides, in_range) &&
         last_batch_offset(matrix, batch) / tma_batch_step(matrix) < kMaxCoordinate;
}

std::int64_t tma_batch_step(const Matrix& matrix) {
  std::int64_t step = 0;
  for (const std::int64_t stride : matrix.batch_strides) step = std::gcd(step, stride);
  return step != 0 ? step : 16 / kElementBytes;
}

TensorMap make_tensor_map(const Matrix& matrix, std::int64_t rows, std::int64_t columns,
                          const Dims& batch, TmaBox box) {
  constexpr int kUint16 = 1;
  // L2 fetches 256 bytes at a time (3), or 128 (2) where rows straddle its lines.
  const int promotion = matrix.row_stride * kElementBytes % 128 == 0 ? 3 : 2;
  const auto wide = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const std::int64_t step = tma_batch_step(matrix);
  const std::int64_t last_entry = last_batch_offset(matrix, batch);
  const std::array sizes = {wide(columns), wide(rows), wide(last_entry / step + 1)};
  const std::array strides = {wide(matrix.row_stride * kElementBytes), wide(step * kElementBytes)};
  const std::array extent = {static_cast<unsigned>(box.columns), static_cast<unsigned>(box.rows),
                             1U};
  const std::array element_strides = {1U, 1U, 1U};
  const int swizzle = std::countr_zero(extent[0] * kElementBytes / 16);  // 1, 2, 3: 32, 64, 128 B

  TensorMap map{};
  check(driver().encode_tensor_map(&map, kUint16, 3, matrix.data, sizes.data(), strides.data(),
                                   extent.data(), element_strides.data(), 0, swizzle, promotion, 0),
        "describing an array to the GPU");
  // Drivers up to CUDA 13.1 set a bit that makes TMA fault near the end of a tensor under 128 KiB.
  const std::int64_t span = last_entry + (rows - 1) * matrix.row_stride + columns;
  if (driver().version <= 13010 && span * kElementBytes < (128 << 10)) {
    map.words[1] &= ~(std::uint64_t{1} << 21);
  }
  return map;
}

}  // namespace sateen::detail::cuda
