#include "sateen/conv.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/conv_geometry.h"
#include "ops/conv_parts.h"
#include "ops/fold.h"
#include "plan/planner.h"

namespace sateen {
namespace detail {
namespace {

/// A checked call. It refers to the caller's arguments, and to itself.
class ConvCall {
 public:
  template <class Parameters>
  ConvCall(std::string_view operation, const TensorView& x, const Weight& weight,
           const std::optional<TensorView>& bias, const Parameters& parameters) {
    check_floating(operation, "x", x);
    const auto* raw = std::get_if<TensorView>(&weight);
    if (std::holds_alternative<SparseTensor>(weight)) {
      refuse<TypeError>(operation,
                        "weight is sparse, which only linear takes; pass its to_dense()");
    }
    if (raw != nullptr) check_floating(operation, "weight", *raw);
    if (raw == nullptr) packed_ = &Packed::of(std::get<PackedWeight>(weight));
    g_ = conv_geometry(x.shape, raw != nullptr ? raw->shape : packed_->shape(), parameters);
    weight_ = raw != nullptr ? raw : &*packed_->filter;
    check_same_device(operation, "weight", weight_->device, "x", x.device);
    check_same_type(operation, "weight", weight_->dtype, "x", x.dtype);
    call_ = {.operation = operation,
             .device = x.device,
             .dtype = x.dtype,
             .shape = g_.shape,
             .a = {"x", &x, x.data},
             .b = {"weight", raw, weight_->data}};
    if (bias) take_bias(*bias);
  }
  ConvCall(const ConvCall&) = delete;
  ConvCall& operator=(const ConvCall&) = delete;

  void run(const Outputs& outputs, const Options& options) const {
    const std::vector<Problem> problems = parts(outputs, options);
    if (problems.empty()) return finish_empty(call_, outputs, options.context);
    for (const Problem& part : problems) {
      plan_for(g_.operation, part, config_for(part, problems, options))->run(part, options.context);
    }
  }

  [[nodiscard]] Explanation explain(const Outputs& outputs, const Options& options) const {
    const std::vector<Problem> problems = parts(outputs, options);
    Explanation whole = explain_nothing();
    for (const Problem& part : problems) {
      Explanation own = explain_plan(g_.operation, part, config_for(part, problems, options));
      if (&part == problems.data()) {
        whole = std::move(own);
        continue;
      }
      whole.steps.insert(whole.steps.end(), own.steps.begin(), own.steps.end());
      whole.launches += own.launches;
      whole.microseconds += own.microseconds;
      whole.workspace_bytes = std::max(whole.workspace_bytes, own.workspace_bytes);
    }
    return whole;
  }

 private:
  void take_bias(const TensorView& bias) {
    check_bias(g_.operation, bias, weight_->shape, g_.groups * g_.filters);
    bias_ = bias;
    for (int axis = g_.channel_axis() + 1; axis < g_.shape.size(); ++axis) {
      bias_.shape.push_back(1);
      bias_.strides.push_back(0);
    }
    call_.bias = &bias_;
  }

  /// The caller's config must suit the first part, and is used for each other part that it suits.
  [[nodiscard]] std::string config_for(const Problem& part, const std::vector<Problem>& all,
                                       const Options& options) const {
    const bool suits =
        options.config.empty() || &part == all.data() ||
        std::ranges::count(explain_plan(g_.operation, part, {}).candidates, options.config) > 0;
    return suits ? options.config : std::string();
  }

  /// None if the result is empty.
  [[nodiscard]] std::vector<Problem> parts(const Outputs& outputs, const Options& options) const {
    Lowered epilogue = check(call_, outputs, options);
    if (epilogue.parts > 1 || std::ranges::any_of(epilogue.outputs, &Lowered::Output::sparse)) {
      refuse(g_.operation, "the epilogue uses ", epilogue.parts > 1 ? "chunk" : "sparsify",
             ", which works along the last axis and so only after linear and matmul");
    }
    if (g_.shape.product() == 0) return {};
    const bool has_matrix =
        packed_ != nullptr && packed_->n > 0 && g_.groups == 1 && !g_.transposed;
    return conv_parts(problem(std::move(epilogue), outputs), has_matrix ? packed_ : nullptr);
  }

  /// For an array with `width` channels in a group, and strides in the caller's axes.
  [[nodiscard]] Matrix matrix(void* data, DType dtype, const Dims& strides,
                              std::int64_t width) const {
    const Dims four = g_.in_four_axes(strides, 0);
    return {static_cast<std::byte*>(data),
            dtype,
            four[3],
            width > 1 ? four[1] : 0,
            {four[0], g_.groups > 1 ? four[1] * width : 0, four[2]}};
  }

  void add_weight(Problem& p) const {
    const Dims strides = broadcast_strides(*weight_, weight_->shape);
    const std::int64_t group = strides[0] * (g_.transposed ? g_.channels : g_.filters);
    p.b = {static_cast<std::byte*>(weight_->data),
           weight_->dtype,
           g_.filters > 1 ? strides[g_.transposed ? 1 : 0] : 0,
           g_.channels > 1 ? strides[g_.transposed ? 0 : 1] : 0,
           {0, g_.groups > 1 ? group : 0, 0}};
    p.conv->height.tap_stride = g_.has_height ? strides[2] : 0;
    p.conv->width.tap_stride = strides.back();
    if (!g_.flip || p.k == 0) return;
    for (ConvAxis* axis : {&p.conv->height, &p.conv->width}) {
      p.b.data += (axis->taps - 1) * axis->tap_stride * size_of(p.b.dtype);
      axis->tap_stride = -axis->tap_stride;
    }
  }

  [[nodiscard]] Problem problem(Lowered epilogue, const Outputs& outputs) const {
    const Dims shape = g_.in_four_axes(g_.shape, 1);
    const TensorView& x = *call_.a.view;
    Problem p;
    p.device = x.device;
    p.conv = {g_.channels, g_.axes[0], g_.axes[1], g_.algorithm,
              packed_ != nullptr ? packed_->layouts.get() : nullptr};
    p.m = shape[3];
    p.n = g_.filters;
    p.k = g_.channels * p.conv->taps();
    p.batch = {shape[0], g_.groups, shape[2]};
    p.packed = packed_ != nullptr;
    p.tf32 = allows_tf32(call_);
    p.a = matrix(x.data, x.dtype, broadcast_strides(x, x.shape), g_.channels);
    add_weight(p);

    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const TensorView& out = *outputs.view(i);
      p.outputs.push_back(
          matrix(out.data, out.dtype, output_strides(out, epilogue.outputs[i], g_.shape), p.n));
    }
    for (const auto& [view, part] : epilogue.operands) {
      p.operands.push_back(
          matrix(view->data, view->dtype, broadcast_strides(*view, g_.shape), p.n));
    }
    for (const int axis : epilogue.indices) {
      Dims strides = broadcast_strides({}, g_.shape);
      strides[axis] = g_.shape[axis] > 1 ? 1 : 0;
      p.indices.push_back(matrix(nullptr, DType::float32, strides, p.n));
    }
    p.program = std::move(epilogue.program);
    p.scalars = std::move(epilogue.scalars);
    return p;
  }

  ConvGeometry g_;
  const Packed* packed_ = nullptr;
  const TensorView* weight_ = nullptr;
  TensorView bias_;
  /// For the checks that all operations share.
  Contraction call_;
};

}  // namespace
}  // namespace detail

using detail::ConvCall;

void conv2d(const TensorView& x, const Weight& weight, const std::optional<TensorView>& bias,
            Outputs out, const Conv2d& conv, const Options& options) {
  ConvCall("conv2d", x, weight, bias, conv).run(out, options);
}

void conv1d(const TensorView& x, const Weight& weight, const std::optional<TensorView>& bias,
            Outputs out, const Conv1d& conv, const Options& options) {
  ConvCall("conv1d", x, weight, bias, conv).run(out, options);
}

void conv_transpose2d(const TensorView& x, const Weight& weight,
                      const std::optional<TensorView>& bias, Outputs out,
                      const ConvTranspose2d& conv, const Options& options) {
  ConvCall("conv_transpose2d", x, weight, bias, conv).run(out, options);
}

Explanation explain_conv2d(const TensorView& x, const Weight& weight,
                           const std::optional<TensorView>& bias, Outputs out, const Conv2d& conv,
                           const Options& options) {
  return ConvCall("conv2d", x, weight, bias, conv).explain(out, options);
}

Explanation explain_conv1d(const TensorView& x, const Weight& weight,
                           const std::optional<TensorView>& bias, Outputs out, const Conv1d& conv,
                           const Options& options) {
  return ConvCall("conv1d", x, weight, bias, conv).explain(out, options);
}

Explanation explain_conv_transpose2d(const TensorView& x, const Weight& weight,
                                     const std::optional<TensorView>& bias, Outputs out,
                                     const ConvTranspose2d& conv, const Options& options) {
  return ConvCall("conv_transpose2d", x, weight, bias, conv).explain(out, options);
}

Dims conv2d_shape(const Dims& x, const Dims& weight, const Conv2d& conv) {
  return detail::conv_geometry(x, weight, conv).shape;
}

Dims conv1d_shape(const Dims& x, const Dims& weight, const Conv1d& conv) {
  return detail::conv_geometry(x, weight, conv).shape;
}

Dims conv_transpose2d_shape(const Dims& x, const Dims& weight, const ConvTranspose2d& conv) {
  return detail::conv_geometry(x, weight, conv).shape;
}

}  // namespace sateen
