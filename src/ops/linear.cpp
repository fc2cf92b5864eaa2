#include "sateen/linear.h"

#include "ops/checks.h"
#include "ops/contraction.h"
#include "ops/drafts.h"
#include "ops/prepared.h"
#include "ops/quantized_tensor.h"
#include "ops/sparse_array.h"

namespace sateen {
namespace {

using detail::refuse;
using detail::SparseArray;

constexpr std::string_view kName = "linear";

/// Any form of weight as a view, for its shape, type, device and strides.
TensorView view_of(const Weight& weight, const TensorView& x) {
  if (const auto* codes = std::get_if<QuantizedTensor>(&weight))
    return view_beside(detail::Quantized::of(*codes), x);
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
detail::Draft describe(const TensorView& x, const detail::SparseForm* sparse_x,
                       const Weight& weight, const std::optional<TensorView>& bias,
                       const Outputs& out, const Epilogue& epilogue) {
  if (sparse_x == nullptr) detail::check_floating(kName, "x", x);
  const auto* raw = std::get_if<TensorView>(&weight);
  if (raw != nullptr) detail::check_floating(kName, "weight", *raw);
  const TensorView w = view_of(weight, x);
  const Dims shape = linear_shape(x.shape, w.shape);
  detail::check_same_device(kName, "weight", w.device, "x", x.device);
  detail::check_same_type(kName, "weight", w.dtype, "x", x.dtype);
  if (bias) detail::check_bias(kName, *bias, w.shape, w.shape[0]);

  detail::Contraction c{
      .dtype = x.dtype,
      .k = w.shape[1],
      .a = {x.data, 0, x.strides, x.strides.back()},
      .b = {w.data, raw != nullptr ? 1 : detail::Matrix::kConstant, {}, w.strides[1]}};
  c.a.strides.back() = 0;
  c.a.sparse = sparse_x;
  for (int axis = 1; axis < x.rank(); ++axis) c.b.strides.push_back(0);
  c.b.strides.push_back(w.strides[0]);
  c.b.packed = std::holds_alternative<PackedWeight>(weight);
  if (const auto* sparse = std::get_if<SparseTensor>(&weight)) {
    c.b.sparse = &SparseArray::of(*sparse).matrix.form;
  }
  if (const auto* codes = std::get_if<QuantizedTensor>(&weight)) {
    c.b.quantized = &detail::Quantized::of(*codes).form;
  }

  std::vector<detail::Input> inputs = {
      {"x", &x}, {"weight", raw}, {"bias", bias, detail::Input::Role::bias}};
  if (sparse_x != nullptr) inputs[0].view = nullptr;
  inputs[0].sparse = c.a.sparse;
  inputs[1].sparse = c.b.sparse;
  return draft_contraction(c, {kName, x.device, shape, std::move(inputs), out, epilogue});
}

}  // namespace

detail::Draft detail::draft_linear(const TensorView& x, const Weight& weight,
                                   const OptionalView& bias, const Outputs& out,
                                   const Epilogue& epilogue) {
  return describe(x, nullptr, weight, bias, out, epilogue);
}

detail::Draft detail::draft_linear(const SparseTensor& x, const Weight& weight,
                                   const OptionalView& bias, const Outputs& out,
                                   const Epilogue& epilogue) {
  if (std::holds_alternative<SparseTensor>(weight)) {
    refuse<TypeError>(kName,
                      "x and weight are both sparse, and only one of them can be; pass the "
                      "to_dense() of the other");
  }
  if (std::holds_alternative<QuantizedTensor>(weight)) {
    refuse<TypeError>(kName, "x is sparse and weight is quantised; pass the to_dense() of either");
  }
  const auto& [matrix, view] = SparseArray::of(x);
  return describe(view, &matrix.form, weight, bias, out, epilogue);
}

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
  detail::run(detail::draft_linear(x, weight, bias, out, options.epilogue), options);
}

void linear(const SparseTensor& x, const Weight& weight, const std::optional<TensorView>& bias,
            Outputs out, const Options& options) {
  detail::run(detail::draft_linear(x, weight, bias, out, options.epilogue), options);
}

Explanation explain_linear(const TensorView& x, const Weight& weight,
                           const std::optional<TensorView>& bias, Outputs out,
                           const Options& options) {
  return detail::explain(detail::draft_linear(x, weight, bias, out, options.epilogue), options);
}

Explanation explain_linear(const SparseTensor& x, const Weight& weight,
                           const std::optional<TensorView>& bias, Outputs out,
                           const Options& options) {
  return detail::explain(detail::draft_linear(x, weight, bias, out, options.epilogue), options);
}

}  // namespace sateen
