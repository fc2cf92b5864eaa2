#include "ops/contraction.h"

#include "epilogue/lower.h"
#include "ops/checks.h"
#include "ops/fold.h"
#include "ops/overlap.h"
#include "plan/planner.h"

namespace sateen::detail {
namespace {

using Views = std::span<const TensorView>;

bool broadcasts_to(const Dims& shape, const Dims& target) {
  const int lead = target.size() - shape.size();
  if (lead < 0) return false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != target[lead + axis]) return false;
  }
  return true;
}

void check_output(const Contraction& c, const TensorView& out, const Dims& shape) {
  check_floating(c.operation, "out", out);
  check_same_device(c.operation, "out", out.device, c.a.name, c.device);
  if (out.shape != shape) {
    refuse(c.operation, "out has shape ", out.shape, "; it must have the result's, ", shape);
  }
  if (out.read_only) refuse(c.operation, "out is read-only; pass a writable array");
  if (overlaps_itself(out)) {
    refuse(c.operation, "out has shape ", out.shape, " and strides ", out.strides,
           ", so its elements overlap each other; pass an array that is not broadcast");
  }
  for (const Factor* factor : {&c.a, &c.b}) {
    if (factor->view != nullptr && overlap(out, *factor->view)) {
      refuse(c.operation, "out overlaps ", factor->name, "; pass a separate array as out");
    }
  }
}

void check_operand(const Contraction& c, const Lowered& epilogue, const Lowered::Operand& operand,
                   Views outputs) {
  const TensorView& view = *operand.view;
  const std::string_view name = &view == c.bias ? "bias" : "an epilogue operand";
  const bool whole = operand.part == Lowered::kWhole;
  const Dims& shape = whole ? epilogue.shape : c.shape;
  check_view(c.operation, name, view);
  check_same_device(c.operation, name, view.device, c.a.name, c.device);
  if (!broadcasts_to(view.shape, shape)) {
    refuse(c.operation, name, " has shape ", view.shape,
           ", which does not broadcast to the result's ", shape,
           "; counted from the last, each axis must match or be 1");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorView& out = outputs[i];
    if (!overlap(view, out)) continue;
    if (!whole || view.data != out.data || view.dtype != out.dtype ||
        broadcast_strides(view, shape) != output_strides(out, epilogue.outputs[i], shape)) {
      refuse(c.operation, "out overlaps ", name,
             "; it must be the very same view as an operand, or a separate array");
    }
  }
}

Lowered check(const Contraction& c, Views outputs, const Options& options) {
  Lowered epilogue = lower(c.operation, options.epilogue, c.shape, c.bias);
  if (outputs.size() != epilogue.outputs.size()) {
    refuse(c.operation, "the epilogue has ", epilogue.outputs.size(), " results and out has ",
           outputs.size(), "; pass one array for each result");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    check_output(c, outputs[i], epilogue.outputs[i].shape);
    for (std::size_t j = 0; j < i; ++j) {
      if (overlap(outputs[i], outputs[j])) {
        refuse(c.operation, "out[", j, "] overlaps out[", i, "]; pass separate arrays");
      }
    }
  }
  for (const auto& operand : epilogue.operands) check_operand(c, epilogue, operand, outputs);
  return epilogue;
}

/// A sum over an empty axis is zero, as is a product with nothing to add up.
void fill_with_zeros(const Contraction& c, const TensorView& out, const Context& context) {
  const Factor nothing{.name = c.a.name, .strides = broadcast_strides({}, out.shape)};
  run({c.operation, c.device, DType::float32, out.shape, 0, nothing, nothing}, {&out, 1},
      {.context = context});
}

}  // namespace

void run(const Contraction& c, Views outputs, const Options& options) {
  Lowered epilogue = check(c, outputs, options);
  if (c.shape.product() > 0) {
    const Problem problem = fold(c, std::move(epilogue), outputs);
    plan_for(c.operation, problem, options.config)->run(problem, options.context);
    return;
  }
  for (const TensorView& out : outputs) {
    if (out.shape.product() > 0) fill_with_zeros(c, out, options.context);
  }
}

Explanation explain(const Contraction& c, Views outputs, const Options& options) {
  Lowered epilogue = check(c, outputs, options);
  if (c.shape.product() > 0) {
    return explain_plan(c.operation, fold(c, std::move(epilogue), outputs), options.config);
  }
  Explanation nothing;
  nothing.kernel = nothing.config = "none";
  nothing.candidates = {nothing.config};
  return nothing;
}

}  // namespace sateen::detail
