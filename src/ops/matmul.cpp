#include "sateen/matmul.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/contraction.h"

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

detail::Contraction describe(const TensorView& a, const TensorView& b) {
  detail::check_floating(kName, "a", a);
  detail::check_floating(kName, "b", b);
  const Dims shape = matmul_shape(a.shape, b.shape);
  detail::check_same_device(kName, "b", b.device, "a", a.device);
  detail::check_same_type(kName, "b", b.dtype, "a", a.dtype);

  const int axes = std::max(batch_rank(a.shape), batch_rank(b.shape));
  detail::Factor left{"a", &a, a.data, batch_strides(a, axes), a.strides.back()};
  detail::Factor right{"b", &b, b.data, batch_strides(b, axes), b.strides[batch_rank(b.shape)]};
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
  return {kName, a.device, a.dtype, shape, a.shape.back(), left, right};
}

}  // namespace

Dims matmul_shape(const Dims& a, const Dims& b) {
  const auto refuse_shapes = [&](const char* rule) {
    refuse(kName, "a has shape ", a, " and b ", b, "; ", rule);
  };
  if (a.empty() || b.empty()) refuse_shapes("each must have at least one axis");
  if (a.back() != b[batch_rank(b)]) {
    refuse_shapes(b.size() == 1 ? "their last axes must match"
                                : "a's last axis must match b's second to last");
  }
  Dims shape;
  for (int back = std::max(batch_rank(a), batch_rank(b)); back > 0; --back) {
    const std::int64_t in_a = back <= batch_rank(a) ? a[batch_rank(a) - back] : 1;
    const std::int64_t in_b = back <= batch_rank(b) ? b[batch_rank(b) - back] : 1;
    if (in_a != in_b && in_a != 1 && in_b != 1) {
      refuse_shapes(
          "the axes before the last two must broadcast: each pair must match or have a 1");
    }
    shape.push_back(in_a == 1 ? in_b : in_a);
  }
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

void matmul(const TensorView& a, const TensorView& b, Outputs out, const Options& options) {
  detail::run(describe(a, b), out, options);
}

Explanation explain_matmul(const TensorView& a, const TensorView& b, Outputs out,
                           const Options& options) {
  return detail::explain(describe(a, b), out, options);
}

}  // namespace sateen
