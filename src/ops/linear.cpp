#include "sateen/linear.h"

#include "ops/checks.h"
#include "ops/contraction.h"

namespace sateen {
namespace {

using detail::refuse;

constexpr std::string_view kName = "linear";

/// A packed weight in the form of a view, for its shape, type, device and strides.
TensorView view_of(const detail::Packed& packed) {
  const detail::Matrix& matrix = packed.matrix;
  return {matrix.data,
          matrix.dtype,
          {packed.n, packed.k},
          {matrix.row_stride, matrix.column_stride},
          packed.device};
}

detail::Contraction describe(const TensorView& x, const Weight& weight,
                             const std::optional<TensorView>& bias) {
  detail::check_floating(kName, "x", x);
  const auto* raw = std::get_if<TensorView>(&weight);
  if (raw != nullptr) detail::check_floating(kName, "weight", *raw);
  const TensorView w =
      raw != nullptr ? *raw : view_of(detail::Packed::of(std::get<PackedWeight>(weight)));

  detail::Contraction c{.operation = kName,
                        .device = x.device,
                        .dtype = x.dtype,
                        .shape = linear_shape(x.shape, w.shape),
                        .k = w.shape[1],
                        .a = {"x", &x, x.data, x.strides, x.strides.back()},
                        .b = {"weight", raw, w.data, {}, w.strides[1], raw == nullptr},
                        .bias = bias ? &*bias : nullptr};
  c.a.strides.back() = 0;
  for (int axis = 1; axis < x.rank(); ++axis) c.b.strides.push_back(0);
  c.b.strides.push_back(w.strides[0]);

  detail::check_same_device(kName, "weight", w.device, "x", x.device);
  detail::check_same_type(kName, "weight", w.dtype, "x", x.dtype);
  if (bias) {
    detail::check_floating(kName, "bias", *bias);
    detail::check_same_device(kName, "bias", bias->device, "x", x.device);
    if (bias->shape != Dims{w.shape[0]}) {
      refuse(kName, "bias has shape ", bias->shape, " and weight ", w.shape,
             "; bias must have shape ", Dims{w.shape[0]}, ", so add anything else in the epilogue");
    }
  }
  return c;
}

}  // namespace

Dims linear_shape(const Dims& x, const Dims& weight) {
  if (weight.size() != 2) {
    refuse(kName, "weight has shape ", weight, "; it must have two axes, [N, K]");
  }
  if (x.empty()) refuse(kName, "x has shape []; it must have at least one axis, [..., K]");
  if (x.back() != weight.back()) {
    refuse(kName, "x has shape ", x, " and weight ", weight, "; their last axes must match");
  }
  Dims shape = x;
  shape.back() = weight[0];
  return shape;
}

void linear(const TensorView& x, const Weight& weight, const std::optional<TensorView>& bias,
            Outputs out, const Options& options) {
  detail::run(describe(x, weight, bias), out.views, options);
}

Explanation explain_linear(const TensorView& x, const Weight& weight,
                           const std::optional<TensorView>& bias, Outputs out,
                           const Options& options) {
  return detail::explain(describe(x, weight, bias), out.views, options);
}

}  // namespace sateen
