// One batch entry of a Matrix.
#pragma once

#include <cstddef>
#include <cstdint>

#include "sateen/tensor.h"

namespace sateen::detail::cpu {

/// A matrix without a size. Strides count elements.
struct Strided {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  /// The matrix that starts at the given element.
  [[nodiscard]] Strided at(std::int64_t row, std::int64_t column) const {
    const std::int64_t offset = row * row_stride + column * column_stride;
    return {data + offset * size_of(dtype), dtype, row_stride, column_stride};
  }
  [[nodiscard]] Strided transposed() const { return {data, dtype, column_stride, row_stride}; }

  /// Whether its rows are contiguous float32, which vector code can use where they lie.
  [[nodiscard]] bool has_float_rows() const {
    return dtype == DType::float32 && column_stride == 1;
  }
  [[nodiscard]] float* floats() const { return reinterpret_cast<float*>(data); }
};

}  // namespace sateen::detail::cpu
