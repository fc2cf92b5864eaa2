#include "sateen/norm.h"

#include "ops/checks.h"
#include "ops/drafts.h"
#include "ops/fold.h"
#include "ops/prepared.h"

namespace sateen {
namespace detail {

Draft draft_norm(const TensorView& x, const OptionalView& weight, const OptionalView& bias,
                 const Outputs& out, Norm norm, const Epilogue& epilogue) {
  const std::string_view operation = norm.centred ? "layer_norm" : "rms_norm";
  check_has_last_axis(operation, "x", x);
  for (const auto& [name, vector] : {std::pair{"weight", &weight}, {"bias", &bias}}) {
    if (!*vector) continue;
    check_floating(operation, name, **vector);
    check_same_device(operation, name, (*vector)->device, "x", x.device);
    if ((*vector)->shape != Dims{x.shape.back()}) {
      refuse(operation, "x has shape ", x.shape, " and ", name, " ", (*vector)->shape, "; ", name,
             " must have shape ", Dims{x.shape.back()}, ", as only the last axis is normalised");
    }
  }
  if (!(norm.eps >= 0 && norm.eps <= element_type(DType::float32).largest)) {
    refuse(operation, "eps is ", norm.eps, "; it must be finite in float32, and not negative");
  }
  Call call(operation, x.device, x.shape,
            {{"x", &x, Input::Role::in_place},
             {"weight", weight, Input::Role::scale},
             {"bias", bias, Input::Role::bias}},
            out, epilogue);
  if (call.empty()) return call.empty_draft();

  std::vector<Dims> strides = {broadcast_strides(x, x.shape)};
  call.append_strides(strides);
  const Axes axes(call.epilogue().shape, std::move(strides), {.shared_by_rows = 0});
  Normalization p;
  axes.finish(p, call, 1);
  p.x = axes.matrix(0, x, 0);
  p.x.column_stride = x.shape.back() > 1 ? x.strides.back() : 0;
  p.centred = norm.centred;
  p.epsilon = static_cast<float>(norm.eps);
  return call.draft(std::move(p));
}

}  // namespace detail

using detail::draft_norm;

void layer_norm(const TensorView& x, const std::optional<TensorView>& weight,
                const std::optional<TensorView>& bias, Outputs out, double eps,
                const Options& options) {
  detail::run(draft_norm(x, weight, bias, out, {true, eps}, options.epilogue), options);
}

void rms_norm(const TensorView& x, const std::optional<TensorView>& weight, Outputs out, double eps,
              const Options& options) {
  detail::run(draft_norm(x, weight, {}, out, {false, eps}, options.epilogue), options);
}

Explanation explain_layer_norm(const TensorView& x, const std::optional<TensorView>& weight,
                               const std::optional<TensorView>& bias, Outputs out, double eps,
                               const Options& options) {
  return detail::explain(draft_norm(x, weight, bias, out, {true, eps}, options.epilogue), options);
}

Explanation explain_rms_norm(const TensorView& x, const std::optional<TensorView>& weight,
                             Outputs out, double eps, const Options& options) {
  return detail::explain(draft_norm(x, weight, {}, out, {false, eps}, options.epilogue), options);
}

}  // namespace sateen
