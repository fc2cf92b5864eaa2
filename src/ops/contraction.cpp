#include "ops/contraction.h"

#include <optional>

#include "epilogue/lower.h"
#include "ops/checks.h"
#include "ops/fold.h"
#include "ops/overlap.h"
#include "plan/planner.h"

namespace sateen::detail {
namespace {

bool broadcasts_to(const Dims& shape, const Dims& target) {
  const int lead = target.size() - shape.size();
  if (lead < 0) return false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != target[lead + axis]) return false;
  }
  return true;
}

void check_out(const Contraction& c, const TensorView& out) {
  check_floating(c.operation, "out", out);
  check_same_device(c.operation, "out", out.device, c.a.name, c.device);
  if (out.shape != c.shape) {
    refuse(c.operation, "out has shape ", out.shape, "; it must have the result's, ", c.shape);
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

void check_operand(const Contraction& c, const TensorView& operand, const TensorView& out) {
  const std::string_view name = &operand == c.bias ? "bias" : "an epilogue operand";
  check_view(c.operation, name, operand);
  check_same_device(c.operation, name, operand.device, c.a.name, c.device);
  if (!broadcasts_to(operand.shape, c.shape)) {
    refuse(c.operation, name, " has shape ", operand.shape,
           ", which does not broadcast to the result's ", c.shape,
           "; counted from the last, each axis must match or be 1");
  }
  if (!overlap(operand, out)) return;
  if (operand.data != out.data || operand.dtype != out.dtype ||
      broadcast_strides(operand, c.shape) != broadcast_strides(out, c.shape)) {
    refuse(c.operation, "out overlaps ", name,
           "; it must be the very same view as an operand, or a separate array");
  }
}

/// Empty if the result has no elements.
std::optional<Problem> prepare(const Contraction& c, const TensorView& out,
                               const Options& options) {
  check_out(c, out);
  Lowered epilogue = lower(c.operation, options.epilogue, c.bias);
  for (const TensorView* operand : epilogue.operands) check_operand(c, *operand, out);
  if (c.shape.product() == 0) return std::nullopt;
  return fold(c, std::move(epilogue), out);
}

}  // namespace

void run(const Contraction& contraction, const TensorView& out, const Options& options) {
  if (const auto problem = prepare(contraction, out, options)) {
    plan_for(contraction.operation, *problem, options.config)->run(*problem, options.context);
  }
}

Explanation explain(const Contraction& contraction, const TensorView& out, const Options& options) {
  const auto problem = prepare(contraction, out, options);
  if (problem) return explain_plan(contraction.operation, *problem, options.config);
  Explanation nothing;
  nothing.kernel = nothing.config = "none";
  nothing.candidates = {nothing.config};
  return nothing;
}

}  // namespace sateen::detail
