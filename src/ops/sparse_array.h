// What a SparseTensor holds, and its way to and from the portable form.
#pragma once

#include "sateen/sparse.h"
#include "sparse/portable.h"

namespace sateen::detail {

struct SparseArray {
  Sparse matrix;
  /// Stands in for the tensor while axes are folded. As in a sparse Matrix, the strides count rows.
  TensorView view;

  static const SparseArray& of(const SparseTensor& tensor) { return *tensor.array_; }
  static SparseTensor wrap(Sparse matrix, const Dims& shape);
};

/// Both wait for the context's stream. What is laid out is constant.
PortableTensor read_back(const SparseTensor& tensor, const Context& context);
SparseTensor lay_out(const PortableTensor& tensor, Device device, const Context& context);

}  // namespace sateen::detail
