#include "ops/call.h"

#include "ops/checks.h"
#include "ops/overlap.h"
#include "ops/sparse_array.h"

namespace sateen::detail {
namespace {

std::string_view output_name(const Outputs& outputs, std::size_t i) {
  static constexpr std::array<std::string_view, kMaxOutputs> kNames = {
      "out[0]", "out[1]", "out[2]", "out[3]", "out[4]", "out[5]", "out[6]", "out[7]"};
  static_assert(!kNames.back().empty());
  return outputs.size() == 1 ? "out" : kNames[i];
}

/// An output's array, or the view that stands in for its sparse tensor.
const TensorView& view_of(const Outputs& outputs, std::size_t i) {
  const SparseTensor* sparse = outputs.sparse(i);
  return sparse != nullptr ? SparseArray::of(*sparse).view : *outputs.view(i);
}

const SparseForm* form_of(const Outputs& outputs, std::size_t i) {
  const SparseTensor* tensor = outputs.sparse(i);
  return tensor != nullptr ? &SparseArray::of(*tensor).matrix.form : nullptr;
}

/// As `broadcast_strides`, and zero on the axes that the output reduces.
Dims output_strides(const TensorView& view, const Lowered::Output& output, const Dims& shape) {
  if (view.rank() == shape.size()) return broadcast_strides(view, shape);
  Dims strides;
  for (int axis = 0, own = 0; axis < shape.size(); ++axis) {
    strides.push_back(output.reduced[axis] || shape[axis] == 1 ? 0 : view.strides[own]);
    if (!output.reduced[axis]) ++own;
  }
  return strides;
}

/// Whether each element of `view` lies where the output's for the same place does.
bool coincide(const TensorView& view, const TensorView& out, const Lowered::Output& output,
              const Dims& shape) {
  return view.data == out.data && view.dtype == out.dtype && broadcasts_to(view.shape, shape) &&
         broadcast_strides(view, shape) == output_strides(out, output, shape);
}

/// A product with nothing to add up, which writes zeros to all of a view.
Product zeros(const TensorView& out, int value) {
  Product p;
  p.device = out.device;
  p.m = p.n = 1;
  p.program = {{{Op::product}}, {{0}}};
  Matrix& matrix = p.outputs.emplace_back(
      Matrix{.data = static_cast<std::byte*>(out.data), .dtype = out.dtype, .value = value});
  for (int axis = out.rank() - 1; axis >= 0; --axis) {
    if (out.shape[axis] == 1) continue;
    if (p.n == 1) {
      p.n = out.shape[axis];
      matrix.column_stride = out.strides[axis];
    } else if (p.m == 1) {
      p.m = out.shape[axis];
      matrix.row_stride = out.strides[axis];
    } else {
      p.batch.push_back(out.shape[axis]);
      matrix.batch_strides.push_back(out.strides[axis]);
      p.a.batch_strides.push_back(0);
    }
  }
  p.b = p.a;
  return p;
}

}  // namespace

Dims broadcast_strides(const TensorView& view, const Dims& shape) {
  Dims strides;
  for (int axis = view.rank() - shape.size(); axis < view.rank(); ++axis) {
    strides.push_back(axis < 0 || view.shape[axis] == 1 ? 0 : view.strides[axis]);
  }
  return strides;
}

bool broadcasts_to(const Dims& shape, const Dims& target) {
  const int lead = target.size() - shape.size();
  if (lead < 0) return false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != target[lead + axis]) return false;
  }
  return true;
}

std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b) {
  Dims shape;
  for (int back = std::max(a.size(), b.size()); back > 0; --back) {
    const std::int64_t in_a = back <= a.size() ? a[a.size() - back] : 1;
    const std::int64_t in_b = back <= b.size() ? b[b.size() - back] : 1;
    if (in_a != in_b && in_a != 1 && in_b != 1) return std::nullopt;
    shape.push_back(in_a == 1 ? in_b : in_a);
  }
  return shape;
}

Call::Call(std::string_view operation, Device device, const Dims& shape, std::vector<Input> inputs,
           const Outputs& outputs, const Epilogue& epilogue)
    : operation_(operation),
      device_(device),
      shape_(shape),
      inputs_(std::move(inputs)),
      outputs_(outputs) {
  Affine affine;
  values_.reserve(inputs_.size() + outputs.size() + 2);
  for (const Input& input : inputs_) {
    const auto value = static_cast<int>(values_.size());
    if (input.view != nullptr && input.role == Input::Role::scale) affine.scale = value;
    if (input.view != nullptr && input.role == Input::Role::bias) affine.bias = value;
    values_.push_back(input.view);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) values_.push_back(&view_of(outputs, i));
  epilogue_ = lower(operation, epilogue, shape, affine, values_);
  if (outputs.size() != epilogue_.outputs.size()) {
    refuse(operation, "the epilogue has ", epilogue_.outputs.size(), " results and out has ",
           outputs.size(), "; pass one array for each result");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) check_output(i);
  for (const auto& operand : epilogue_.operands) check_operand(operand);
}

void Call::check_output(std::size_t i) const {
  const Lowered::Output& result = epilogue_.outputs[i];
  const std::string_view name = output_name(outputs_, i);
  const TensorView& out = view_of(outputs_, i);
  const SparseForm* sparse = form_of(outputs_, i);
  if (result.sparse != (sparse != nullptr)) {
    refuse<TypeError>(operation_, name,
                      result.sparse
                          ? " is an array, and its result is sparsified; pass a SparseTensor"
                          : " is a SparseTensor, and its result is dense; pass an array, "
                            "or end the epilogue with sparsify");
  }
  if (sparse == nullptr) check_floating(operation_, name, out);
  check_same_device(operation_, name, out.device, inputs_[0].name, device_);
  check_result_shape(operation_, name, out.shape, result.shape);
  if (sparse == nullptr) {
    check_writable(operation_, name, out);
  } else if (sparse->constant) {
    refuse(operation_, name, " is a constant SparseTensor; pass one that was made for sparsify");
  }

  // Sparse storage is private, so it can meet only itself.
  const auto meets = [&](const TensorView* view, const SparseForm* form) {
    return sparse != nullptr ? form == sparse : view != nullptr && overlap(out, *view);
  };
  for (const Input& input : inputs_) {
    const bool in_place = input.role == Input::Role::in_place;
    if ((!in_place && input.role != Input::Role::factor) || !meets(input.view, input.sparse) ||
        (in_place && coincide(*input.view, out, result, epilogue_.shape))) {
      continue;
    }
    refuse(operation_, name, " overlaps ", input.name, "; pass ",
           in_place ? "the very same view or " : "", "a separate array as out");
  }
  for (std::size_t j = 0; j < i; ++j) {
    if (meets(outputs_.view(j), form_of(outputs_, j))) {
      refuse(operation_, output_name(outputs_, j), " overlaps ", name, "; pass separate arrays");
    }
  }
}

void Call::check_operand(const Lowered::Operand& operand) const {
  const TensorView& view = *values_[operand.value];
  const std::string_view name =
      operand.value < std::ssize(inputs_) ? inputs_[operand.value].name : "an epilogue operand";
  const bool whole = operand.part == Lowered::kWhole;
  const Dims& shape = whole ? epilogue_.shape : shape_;
  check_floating_or_boolean(operation_, name, view);
  check_same_device(operation_, name, view.device, inputs_[0].name, device_);
  if (!broadcasts_to(view.shape, shape)) {
    refuse(operation_, name, " has shape ", view.shape,
           ", which does not broadcast to the result's ", shape,
           "; counted from the last, each axis must match or be 1");
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const TensorView& out = view_of(outputs_, i);
    if (epilogue_.outputs[i].sparse || !overlap(view, out)) continue;
    if (!whole || !coincide(view, out, epilogue_.outputs[i], shape)) {
      refuse(operation_, output_name(outputs_, i), " overlaps ", name,
             "; it must be the very same view as an operand, or a separate array");
    }
  }
}

void Call::check_channels_can_be_columns() const {
  if (epilogue_.parts > 1 || std::ranges::any_of(epilogue_.outputs, &Lowered::Output::sparse)) {
    refuse(operation_, "the epilogue uses ", epilogue_.parts > 1 ? "chunk" : "sparsify",
           ", which works along the last axis and so only after linear and matmul");
  }
}

void Call::append_strides(std::vector<Dims>& strides) const {
  const Dims& shape = epilogue_.shape;
  strides.reserve(strides.size() + outputs_.size() + epilogue_.operands.size() +
                  epilogue_.indices.size());
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    strides.push_back(output_strides(view_of(outputs_, i), epilogue_.outputs[i], shape));
  }
  for (const auto& operand : epilogue_.operands) {
    strides.push_back(broadcast_strides(*values_[operand.value], shape));
  }
  for (const int axis : epilogue_.indices) {
    strides.emplace_back(broadcast_strides({}, shape))[axis] = shape[axis] > 1 ? 1 : 0;
  }
}

void Call::bind(ProblemBase& problem) {
  const auto point = [this](Matrix& matrix, int value) {
    matrix.data = static_cast<std::byte*>(values_[value]->data);
    matrix.dtype = values_[value]->dtype;
    matrix.value = value;
  };
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    point(problem.outputs[i], output_value(i));
    if (const SparseForm* form = form_of(outputs_, i)) problem.outputs[i].sparse = *form;
  }
  for (std::size_t i = 0; i < epilogue_.operands.size(); ++i) {
    const auto [value, part] = epilogue_.operands[i];
    Matrix& matrix = problem.operands[i];
    point(matrix, value);
    if (part > 0) {
      matrix.data += part * problem.n * values_[value]->strides.back() * size_of(matrix.dtype);
    }
  }
  problem.device = device_;
  problem.parts = epilogue_.parts;
  problem.program = std::move(epilogue_.program);
  problem.scalars = std::move(epilogue_.scalars);
}

Draft Call::draft(Problem problem) const {
  std::vector<Problem> parts;
  parts.push_back(std::move(problem));
  return draft(std::move(parts));
}

Draft Call::draft(std::vector<Problem> parts) const {
  Draft draft{operation_, std::vector<void*>(values_.size()), std::move(parts), empty()};
  for (std::size_t i = 0; i < values_.size(); ++i) {
    draft.addresses[i] = i < inputs_.size() ? inputs_[i].data : values_[i]->data;
  }
  return draft;
}

Draft Call::empty_draft() const {
  std::vector<Problem> parts;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const TensorView& out = view_of(outputs_, i);
    if (out.shape.product() != 0) parts.emplace_back(zeros(out, output_value(i)));
  }
  return draft(std::move(parts));
}

}  // namespace sateen::detail
