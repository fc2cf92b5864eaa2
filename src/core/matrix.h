// The arrays of a problem.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "core/convolution.h"
#include "core/quantized.h"
#include "core/sparse.h"
#include "sateen/tensor.h"
#include "sateen/weight.h"

namespace sateen::detail {

/// One strided matrix for each batch entry. Strides count elements and may be negative; they are
/// zero along an axis that is broadcast or has one entry.
struct Matrix {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  /// One for each axis of the problem's batch.
  Dims batch_strides = {};
  /// Set if `data` is the storage of a Sparse. The row and batch strides then count its rows, from
  /// row 0, and column_stride is 0.
  std::optional<SparseForm> sparse = {};
  /// Which of the call's arrays `data` points into. A prepared call moves it with that array.
  int value = kConstant;
  /// Set if the memory of this contiguous matrix holds codes and scales, in the back end's layout.
  /// See Backend::rounding_for.
  std::optional<TokenRounding> rounding = {};

  /// For an array that stays where it is, such as a packed weight.
  static constexpr int kConstant = -1;
};

/// The storage of a PackedWeight.
struct Packed {
  Device device;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// Always has the data pointer and type. Its strides mean what the device's back end says.
  Matrix matrix;
  std::size_t bytes = 0;
  std::shared_ptr<void> storage;

  /// Set for a convolution's weight: a plain copy in `layouts`, in the caller's axes. The members
  /// above then hold it as a matrix too if it has one tap, and otherwise n is 0.
  std::optional<TensorView> filter = {};
  std::shared_ptr<FilterLayouts> layouts = {};

  [[nodiscard]] Dims shape() const { return filter ? filter->shape : Dims{n, k}; }

  static const Packed& of(const PackedWeight& weight) { return *weight.packed_; }
  static PackedWeight wrap(Packed packed) {
    return PackedWeight(std::make_shared<const Packed>(std::move(packed)));
  }
};

}  // namespace sateen::detail
