#include "sateen/conv.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/contraction.h"
#include "ops/conv_geometry.h"
#include "ops/conv_parts.h"
#include "ops/drafts.h"
#include "ops/prepared.h"
#include "ops/quantized_tensor.h"

namespace sateen {
namespace detail {
namespace {

/// A checked call. It refers to the caller's arguments.
class ConvCall {
 public:
  template <class Parameters>
  ConvCall(std::string_view operation, const TensorView& x, const Weight& weight,
           const std::optional<TensorView>& bias, const Parameters& parameters)
      : x_(x) {
    check_floating(operation, "x", x);
    const auto* raw = std::get_if<TensorView>(&weight);
    if (std::holds_alternative<SparseTensor>(weight)) {
      refuse<TypeError>(operation,
                        "weight is sparse, which only linear takes; pass its to_dense()");
    }
    if (raw != nullptr) check_floating(operation, "weight", *raw);
    if (const auto* packed = std::get_if<PackedWeight>(&weight)) packed_ = &Packed::of(*packed);
    if (const auto* codes = std::get_if<QuantizedTensor>(&weight)) {
      quantized_ = &Quantized::of(*codes);
      stand_in_ = view_beside(*quantized_, x);
      raw = &*stand_in_;
    }
    g_ = conv_geometry(x.shape, raw != nullptr ? raw->shape : packed_->shape(), parameters);
    weight_ = raw != nullptr ? raw : &*packed_->filter;
    if (quantized_ != nullptr) check_pointwise();
    check_same_device(operation, "weight", weight_->device, "x", x.device);
    check_same_type(operation, "weight", weight_->dtype, "x", x.dtype);
    if (bias) take_bias(*bias);
  }

  [[nodiscard]] Draft draft(const Outputs& outputs, const Epilogue& epilogue) const {
    Call call(g_.operation, x_.device, g_.shape,
              {{"x", &x_},
               {"weight", packed_ == nullptr && quantized_ == nullptr ? weight_ : nullptr},
               {"bias", bias_, Input::Role::bias}},
              outputs, epilogue);
    call.check_channels_can_be_columns();
    if (call.empty()) return call.empty_draft();
    if (quantized_ != nullptr) return call.draft(pointwise_product(problem(call)));
    const bool has_matrix =
        packed_ != nullptr && packed_->n > 0 && g_.groups == 1 && !g_.transposed;
    std::vector<Product> parts = conv_parts(problem(call), has_matrix ? packed_ : nullptr);
    for (Product& part : parts) {
      if (part.conv && part.packed) part.conv->held = part.conv->layouts->held(part);
    }
    return call.draft({std::move_iterator(parts.begin()), std::move_iterator(parts.end())});
  }

 private:
  void check_pointwise() const {
    bool plain = g_.groups == 1 && !g_.transposed && g_.algorithm != ConvAlgorithm::winograd;
    for (int i = 0; i < 2; ++i)
      plain = plain && reads_only_x(g_.axes[i], g_.in_four_axes(g_.shape, 1)[2 + i]);
    if (plain) return;
    refuse(g_.operation,
           "a quantised weight takes no padding, groups, input dilation or transposition; pass its "
           "to_dense()");
  }

  [[nodiscard]] Product pointwise_product(Product p) const {
    std::int64_t& down = p.a.batch_strides[Convolution::kHeight];
    down = p.batch[Convolution::kHeight] > 1 ? down * p.conv->height.stride : 0;
    p.a.row_stride = p.m > 1 ? p.a.row_stride * p.conv->width.stride : 0;
    p.b.value = Matrix::kConstant;
    p.b.row_stride = 1;
    if (p.k > 0) p.quantized = quantized_->form;
    p.conv.reset();
    refold(p);
    return p;
  }

  void take_bias(const TensorView& bias) {
    check_bias(g_.operation, bias, weight_->shape, g_.groups * g_.filters);
    bias_ = bias;
    for (int axis = g_.channel_axis() + 1; axis < g_.shape.size(); ++axis) {
      bias_->shape.push_back(1);
      bias_->strides.push_back(0);
    }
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

  void add_weight(Product& p) const {
    const Dims strides = broadcast_strides(*weight_, weight_->shape);
    const std::int64_t group = strides[0] * (g_.transposed ? g_.channels : g_.filters);
    p.b = {static_cast<std::byte*>(weight_->data),
           weight_->dtype,
           g_.filters > 1 ? strides[g_.transposed ? 1 : 0] : 0,
           g_.channels > 1 ? strides[g_.transposed ? 0 : 1] : 0,
           {0, g_.groups > 1 ? group : 0, 0}};
    if (packed_ == nullptr) p.b.value = 1;
    p.conv->height.tap_stride = g_.has_height ? strides[2] : 0;
    p.conv->width.tap_stride = strides.back();
    if (!g_.flip || p.k == 0) return;
    for (ConvAxis* axis : {&p.conv->height, &p.conv->width}) {
      p.b.data += (axis->taps - 1) * axis->tap_stride * size_of(p.b.dtype);
      axis->tap_stride = -axis->tap_stride;
    }
  }

  [[nodiscard]] Product problem(Call& call) const {
    const Dims shape = g_.in_four_axes(g_.shape, 1);
    Product p;
    p.conv = {g_.channels, g_.axes[0], g_.axes[1], g_.algorithm,
              packed_ != nullptr ? packed_->layouts.get() : nullptr};
    p.m = shape[3];
    p.n = g_.filters;
    p.k = g_.channels * p.conv->taps();
    p.batch = {shape[0], g_.groups, shape[2]};
    p.packed = packed_ != nullptr;
    p.tf32 = allows_tf32(x_.dtype, x_.device);
    p.a = matrix(x_.data, x_.dtype, broadcast_strides(x_, x_.shape), g_.channels);
    p.a.value = 0;
    add_weight(p);

    std::vector<Dims> strides;
    call.append_strides(strides);
    call.finish(
        p, [&](std::size_t array) { return matrix(nullptr, DType::float32, strides[array], p.n); });
    return p;
  }

  const TensorView& x_;
  ConvGeometry g_;
  const Packed* packed_ = nullptr;
  const Quantized* quantized_ = nullptr;
  OptionalView stand_in_;
  const TensorView* weight_ = nullptr;
  OptionalView bias_;
};

}  // namespace

Draft draft_conv(const TensorView& x, const Weight& weight, const OptionalView& bias,
                 const Outputs& out, const Conv1d& conv, const Epilogue& epilogue) {
  return ConvCall("conv1d", x, weight, bias, conv).draft(out, epilogue);
}

Draft draft_conv(const TensorView& x, const Weight& weight, const OptionalView& bias,
                 const Outputs& out, const Conv2d& conv, const Epilogue& epilogue) {
  return ConvCall("conv2d", x, weight, bias, conv).draft(out, epilogue);
}

Draft draft_conv(const TensorView& x, const Weight& weight, const OptionalView& bias,
                 const Outputs& out, const ConvTranspose2d& conv, const Epilogue& epilogue) {
  return ConvCall("conv_transpose2d", x, weight, bias, conv).draft(out, epilogue);
}

}  // namespace detail

using detail::draft_conv;

void conv2d(const TensorView& x, const Weight& weight, const std::optional<TensorView>& bias,
            Outputs out, const Conv2d& conv, const Options& options) {
  detail::run(draft_conv(x, weight, bias, out, conv, options.epilogue), options);
}

void conv1d(const TensorView& x, const Weight& weight, const std::optional<TensorView>& bias,
            Outputs out, const Conv1d& conv, const Options& options) {
  detail::run(draft_conv(x, weight, bias, out, conv, options.epilogue), options);
}

void conv_transpose2d(const TensorView& x, const Weight& weight,
                      const std::optional<TensorView>& bias, Outputs out,
                      const ConvTranspose2d& conv, const Options& options) {
  detail::run(draft_conv(x, weight, bias, out, conv, options.epilogue), options);
}

Explanation explain_conv2d(const TensorView& x, const Weight& weight,
                           const std::optional<TensorView>& bias, Outputs out, const Conv2d& conv,
                           const Options& options) {
  return detail::explain(draft_conv(x, weight, bias, out, conv, options.epilogue), options);
}

Explanation explain_conv1d(const TensorView& x, const Weight& weight,
                           const std::optional<TensorView>& bias, Outputs out, const Conv1d& conv,
                           const Options& options) {
  return detail::explain(draft_conv(x, weight, bias, out, conv, options.epilogue), options);
}

Explanation explain_conv_transpose2d(const TensorView& x, const Weight& weight,
                                     const std::optional<TensorView>& bias, Outputs out,
                                     const ConvTranspose2d& conv, const Options& options) {
  return detail::explain(draft_conv(x, weight, bias, out, conv, options.epilogue), options);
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
