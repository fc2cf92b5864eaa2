#include "ops/contraction.h"

#include "epilogue/lower.h"
#include "ops/checks.h"
#include "ops/fold.h"
#include "ops/overlap.h"
#include "ops/sparse_array.h"
#include "plan/planner.h"
#include "sateen/runtime.h"

namespace sateen::detail {
namespace {

std::string_view output_name(const Outputs& outputs, std::size_t i) {
  static constexpr std::array<std::string_view, kMaxOutputs> kNames = {
      "out[0]", "out[1]", "out[2]", "out[3]", "out[4]", "out[5]", "out[6]", "out[7]"};
  static_assert(!kNames.back().empty());
  return outputs.size() == 1 ? "out" : kNames[i];
}

const SparseForm* form_of(const Outputs& outputs, std::size_t i) {
  const SparseTensor* tensor = outputs.sparse(i);
  return tensor != nullptr ? &SparseArray::of(*tensor).matrix.form : nullptr;
}

bool broadcasts_to(const Dims& shape, const Dims& target) {
  const int lead = target.size() - shape.size();
  if (lead < 0) return false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != target[lead + axis]) return false;
  }
  return true;
}

void check_output(const Contraction& c, const Outputs& outputs, std::size_t i,
                  const Lowered::Output& result) {
  const std::string_view name = output_name(outputs, i);
  const TensorView& out = view_of(outputs, i);
  const SparseForm* sparse = form_of(outputs, i);
  if (result.sparse != (sparse != nullptr)) {
    refuse<TypeError>(c.operation, name,
                      result.sparse
                          ? " is an array, and its result is sparsified; pass a SparseTensor"
                          : " is a SparseTensor, and its result is dense; pass an array, "
                            "or end the epilogue with sparsify");
  }
  if (sparse == nullptr) check_floating(c.operation, name, out);
  check_same_device(c.operation, name, out.device, c.a.name, c.device);
  check_result_shape(c.operation, name, out.shape, result.shape);
  if (sparse == nullptr) {
    check_writable(c.operation, name, out);
  } else if (sparse->constant) {
    refuse(c.operation, name, " is a constant SparseTensor; pass one that was made for sparsify");
  }

  // Sparse storage is private, so it can meet only itself.
  const auto meets = [&](const TensorView* view, const SparseForm* form) {
    return sparse != nullptr ? form == sparse : view != nullptr && overlap(out, *view);
  };
  for (const Factor* factor : {&c.a, &c.b}) {
    if (meets(factor->view, factor->sparse)) {
      refuse(c.operation, name, " overlaps ", factor->name, "; pass a separate array as out");
    }
  }
  for (std::size_t j = 0; j < i; ++j) {
    if (meets(outputs.view(j), form_of(outputs, j))) {
      refuse(c.operation, output_name(outputs, j), " overlaps ", name, "; pass separate arrays");
    }
  }
}

void check_operand(const Contraction& c, const Lowered& epilogue, const Lowered::Operand& operand,
                   const Outputs& outputs) {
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
    const TensorView& out = view_of(outputs, i);
    if (epilogue.outputs[i].sparse || !overlap(view, out)) continue;
    if (!whole || view.data != out.data || view.dtype != out.dtype ||
        broadcast_strides(view, shape) != output_strides(out, epilogue.outputs[i], shape)) {
      refuse(c.operation, output_name(outputs, i), " overlaps ", name,
             "; it must be the very same view as an operand, or a separate array");
    }
  }
}

}  // namespace

Lowered check(const Contraction& c, const Outputs& outputs, const Options& options) {
  Lowered epilogue = lower(c.operation, options.epilogue, c.shape, c.bias);
  if (outputs.size() != epilogue.outputs.size()) {
    refuse(c.operation, "the epilogue has ", epilogue.outputs.size(), " results and out has ",
           outputs.size(), "; pass one array for each result");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) check_output(c, outputs, i, epilogue.outputs[i]);
  for (const auto& operand : epilogue.operands) check_operand(c, epilogue, operand, outputs);
  return epilogue;
}

bool allows_tf32(const Contraction& c) {
  return c.dtype == DType::float32 && c.device.kind == Device::Kind::cuda &&
         float32_precision() == Float32Precision::tf32;
}

/// A sum over an empty axis is zero, as is a product with nothing to add up.
void finish_empty(const Contraction& c, const Outputs& outputs, const Context& context) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorView& out = view_of(outputs, i);
    if (out.shape.product() == 0) continue;
    const Factor nothing{.name = c.a.name, .strides = broadcast_strides({}, out.shape)};
    run({c.operation, c.device, DType::float32, out.shape, 0, nothing, nothing}, out,
        {.context = context});
  }
}

Explanation explain_nothing() {
  Explanation nothing;
  nothing.kernel = nothing.config = "none";
  nothing.candidates = {nothing.config};
  return nothing;
}

void run(const Contraction& c, const Outputs& outputs, const Options& options) {
  Lowered epilogue = check(c, outputs, options);
  if (c.shape.product() == 0) return finish_empty(c, outputs, options.context);
  const Problem problem = fold(c, std::move(epilogue), outputs);
  plan_for(c.operation, problem, options.config)->run(problem, options.context);
}

Explanation explain(const Contraction& c, const Outputs& outputs, const Options& options) {
  Lowered epilogue = check(c, outputs, options);
  if (c.shape.product() == 0) return explain_nothing();
  return explain_plan(c.operation, fold(c, std::move(epilogue), outputs), options.config);
}

}  // namespace sateen::detail
