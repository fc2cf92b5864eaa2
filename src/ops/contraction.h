// An operation in the caller's own axes, and the path from there to a back end.
#pragma once

#include <string_view>

#include "core/problem.h"
#include "epilogue/lower.h"
#include "sateen/options.h"

namespace sateen::detail {

/// One side of the product.
struct Factor {
  std::string_view name;
  /// The caller's array; null for a packed or sparse one, which nothing can overlap.
  const TensorView* view = nullptr;
  void* data = nullptr;
  /// One for each axis of the result, zero where this side does not vary.
  Dims strides = {};
  std::int64_t k_stride = 0;
  bool packed = false;
  /// If set, the strides count its rows.
  const SparseForm* sparse = nullptr;
};

/// result[i...] = sum over k of a[i..., k] * b[i..., k], plus bias. `a` does not vary along
/// the last axis.
struct Contraction {
  std::string_view operation;
  Device device;
  DType dtype = DType::float32;
  Dims shape;
  std::int64_t k = 0;
  Factor a;
  Factor b;
  const TensorView* bias = nullptr;
};

/// Both check the epilogue and `out`; the operation has checked the rest.
void run(const Contraction& contraction, const Outputs& out, const Options& options);
Explanation explain(const Contraction& contraction, const Outputs& out, const Options& options);

// The steps of those two, for an operation that makes its own problems.
Lowered check(const Contraction& contraction, const Outputs& outputs, const Options& options);
bool allows_tf32(const Contraction& contraction);
/// Where the product is empty, a sum over it is still written.
void finish_empty(const Contraction& contraction, const Outputs& outputs, const Context& context);
Explanation explain_nothing();

}  // namespace sateen::detail
