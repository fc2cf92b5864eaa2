#include "sateen/linear.h"

#include "ops/checks.h"
#include "ops/contraction.h"
#include "ops/sparse_array.h"

namespace sateen {
namespace {

using detail::refuse;
using detail::SparseArray;

constexpr std::string_view kName = "linear";

/// Any form of weight as a view, for its shape, type, device and strides.
TensorView view_of(const Weight& weight) {
  if (const auto* raw = std::get_if<TensorView>(&weight)) return *raw;
  if (const auto* sparse = std::get_if<SparseTensor>(&weight)) return SparseArray::of(*sparse).view;
  const detail::Packed& packed = detail::Packed::of(std::get<PackedWeight>(weight));
  if (packed.filter) return *packed.filter;
  const detail::Matrix& matrix = packed.matrix;
  return {matrix.data,
          matrix.dtype,
          {packed.n, packed.k},
          {matrix.row_stride, matrix.column_stride},
          packed.device};
}

/// With `sparse_x`, `x` is the view that stands in for it.
detail::Contraction describe(const TensorView& x, const Weight& weight,
                             const std::optional<TensorView>& bias,
                             const detail::SparseForm* sparse_x = nullptr) {
  if (sparse_x == nullptr) detail::check_floating(kName, "x", x);
  const auto* raw = std::get_if<TensorView>(&weight);
  if (raw != nullptr) detail::check_floating(kName, "weight", *raw);
  const TensorView w = view_of(weight);

  detail::Contraction c{
      .operation = kName,
      .device = x.device,
      .dtype = x.dtype,
      .shape = linear_shape(x.shape, w.shape),
      .k = w.shape[1],
      .a = {"x", sparse_x == nullptr ? &x : nullptr, x.data, x.strides, x.strides.back()},
      .b = {"weight", raw, w.data, {}, w.strides[1]},
      .bias = bias ? &*bias : nullptr};
  c.a.strides.back() = 0;
  c.a.sparse = sparse_x;
  for (int axis = 1; axis < x.rank(); ++axis) c.b.strides.push_back(0);
  c.b.strides.push_back(w.strides[0]);
  c.b.packed = std::holds_alternative<PackedWeight>(weight);
  if (const auto* sparse = std::get_if<SparseTensor>(&weight)) {
    c.b.sparse = &SparseArray::of(*sparse).matrix.form;
  }

  detail::check_same_device(kName, "weight", w.device, "x", x.device);
  detail::check_same_type(kName, "weight", w.dtype, "x", x.dtype);
  if (bias) detail::check_bias(kName, *bias, w.shape, w.shape[0]);
  return c;
}

detail::Contraction describe(const SparseTensor& x, const Weight& weight,
                             const std::optional<TensorView>& bias) {
  if (std::holds_alternative<SparseTensor>(weight)) {
    refuse<TypeError>(kName,
                      "x and weight are both sparse, and only one of them can be; pass the "
                      "to_dense() of the other");
  }
  const auto& [matrix, view] = SparseArray::of(x);
  return describe(view, weight, bias, &matrix.form);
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
  detail::run(describe(x, weight, bias), out, options);
}

void linear(const SparseTensor& x, const Weight& weight, const std::optional<TensorView>& bias,
            Outputs out, const Options& options) {
  detail::run(describe(x, weight, bias), out, options);
}

Explanation explain_linear(const TensorView& x, const Weight& weight,
                           const std::optional<TensorView>& bias, Outputs out,
                           const Options& options) {
  return detail::explain(describe(x, weight, bias), out, options);
}

Explanation explain_linear(const SparseTensor& x, const Weight& weight,
                           const std::optional<TensorView>& bias, Outputs out,
                           const Options& options) {
  return detail::explain(describe(x, weight, bias), out, options);
}

}  // namespace sateen
