#include "sateen/matmul.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/contraction.h"
#include "ops/drafts.h"
#include "ops/prepared.h"

namespace sateen {
namespace {

using detail::refuse;

constexpr std::string_view kName = "matmul";

int batch_rank(const Dims& shape) { return std::max(shape.size() - 2, 0); }

/// `view`'s strides along the product's `axes` batch axes.
Dims batch_strides(const TensorView& view, int axes) {
  Dims strides;
  for (int axis = batch_rank(view.shape) - axes; axis < batch_rank(view.shape); ++axis) {
    strides.push_back(axis < 0 || view.shape[axis] == 1 ? 0 : view.strides[axis]);
  }
  return strides;
}

}  // namespace

detail::Draft detail::draft_matmul(const TensorView& a, const TensorView& b, const Outputs& out,
                                   const Epilogue& epilogue) {
  check_floating(kName, "a", a);
  check_floating(kName, "b", b);
  const Dims shape = matmul_shape(a.shape, b.shape);
  check_same_device(kName, "b", b.device, "a", a.device);
  check_same_type(kName, "b", b.dtype, "a", a.dtype);

  const int axes = std::max(batch_rank(a.shape), batch_rank(b.shape));
  Factor left{a.data, 0, batch_strides(a, axes), a.strides.back()};
  Factor right{b.data, 1, batch_strides(b, axes), b.strides[batch_rank(b.shape)]};
  if (a.rank() > 1) {
    left.strides.push_back(a.strides[a.rank() - 2]);
    right.strides.push_back(0);
  }
  if (b.rank() > 1) {
    left.strides.push_back(0);
    right.strides.push_back(b.strides.back());
  } else {
    // The last axis is a's, so the vector takes the place of the activations.
    std::swap(left, right);
  }
  return draft_contraction({a.dtype, a.shape.back(), left, right},
                           {kName, a.device, shape, {{"a", &a}, {"b", &b}}, out, epilogue});
}

Dims matmul_shape(const Dims& a, const Dims& b) {
  const auto refuse_shapes = [&](const char* rule) {
    refuse(kName, "a has shape ", a, " and b ", b, "; ", rule);
  };
  if (a.empty() || b.empty()) refuse_shapes("each must have at least one axis");
  if (a.back() != b[batch_rank(b)]) {
    refuse_shapes(b.size() == 1 ? "their last axes must match"
                                : "a's last axis must match b's second to last");
  }
  const auto batch = detail::broadcast_shapes({a.begin(), a.begin() + batch_rank(a)},
                                              {b.begin(), b.begin() + batch_rank(b)});
  if (!batch) {
    refuse_shapes("the axes before the last two must broadcast: each pair must match or have a 1");
  }
  Dims shape = *batch;
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

void matmul(const TensorView& a, const TensorView& b, Outputs out, const Options& options) {
  detail::run(detail::draft_matmul(a, b, out, options.epilogue), options);
}

Explanation explain_matmul(const TensorView& a, const TensorView& b, Outputs out,
                           const Options& options) {
  return detail::explain(detail::draft_matmul(a, b, out, options.epilogue), options);
}

}  // namespace sateen
