// A product in the caller's own axes.
#pragma once

#include "ops/call.h"

namespace sateen::detail {

/// One side of the product.
struct Factor {
  void* data = nullptr;
  /// Its place among the call's inputs; Matrix::kConstant for a weight that is laid out.
  int value = Matrix::kConstant;
  /// One for each axis of the result, zero where this side does not vary.
  Dims strides = {};
  std::int64_t k_stride = 0;
  bool packed = false;
  /// If either is set, the strides count its rows.
  const SparseForm* sparse = nullptr;
  const QuantizedForm* quantized = nullptr;
};

/// result[i...] = sum over k of a[i..., k] * b[i..., k]. `a` does not vary along the last axis.
struct Contraction {
  DType dtype = DType::float32;
  std::int64_t k = 0;
  Factor a;
  Factor b;
};

/// Nothing is copied.
Draft draft_contraction(const Contraction& contraction, Call call);

/// Folds the batch axes of a dense product as far as the strides allow. Its columns stay.
void refold(Product& problem);

bool allows_tf32(DType dtype, Device device);

}  // namespace sateen::detail
