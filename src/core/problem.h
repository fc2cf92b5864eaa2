// What every operation is reduced to before a back end sees it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/convolution.h"
#include "core/sparse.h"
#include "epilogue/program.h"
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
  /// One for each axis of Problem::batch.
  Dims batch_strides = {};
  /// Set if `data` is the storage of a Sparse. The row and batch strides then count its rows, from
  /// row 0, and column_stride is 0.
  std::optional<SparseForm> sparse = {};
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

/// For each batch entry: outputs = program(a @ b.T, operands, scalars).
///
/// The arguments have been checked. m, n and every batch size are at least 1; k may be 0. An output
/// may be the very same matrix as an operand, so an element is read before it is written, and
/// written once.
struct Problem {
  Device device;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// The axes that did not fold into m or n, outermost first. Usually none.
  Dims batch;

  /// m by k. At most one of a and b is sparse; a sparse b has row stride 1 and no batch strides.
  Matrix a;
  /// parts * n by k, of a's type.
  Matrix b;
  /// Whether b is the `matrix` of a Packed that this device's back end made.
  bool packed = false;
  /// Column j of the product's part p comes from b's row p * n + j.
  int parts = 1;
  /// Whether float32 inputs may be rounded to tf32.
  bool tf32 = false;
  /// If set, it says what the members above mean.
  std::optional<Convolution> conv;

  Program program;
  /// m by n, of any type.
  std::vector<Matrix> operands;
  std::vector<float> scalars;
  /// Matrices without data, whose values are their elements' offsets: at most one stride is 1.
  std::vector<Matrix> indices;
  /// m by n, of any floating-point type; one for each of the program's results. A reduction
  /// combines the values along every axis on which its stride is zero, and is written after all
  /// reads.
  /// A sparse output is "2:4" along n: it gets what `prune` would keep of the values rounded to its
  /// type.
  std::vector<Matrix> outputs;
};

}  // namespace sateen::detail
