#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace sateen::detail::graph {
namespace {

bool is_borrowed(Value weight) {
  while (weight->is_view()) weight = weight.input();
  return weight->is<op::Weight>() && weight->as<op::Weight>()->stored->borrowed();
}

/// `product` is a layer with constant weights, and `vector` has a value for each of its features.
std::optional<Value> folded(Value product, Op op, Value vector) {
  const Operation operation = product->operation;
  const Value weight = product.input(1);
  const std::int64_t features = vector.size(0);
  const std::optional<Value> bias =
      product->inputs.size() > 2 ? std::optional(product.input(2)) : std::nullopt;
  if (!weight->constant || (bias && !(*bias)->constant)) return std::nullopt;
  if (op == Op::add) {
    return layer(operation, {product.input(), weight,
                             bias ? apply(op, {*bias, vector}, DType::float32) : vector});
  }
  // In float16 the scaled weights could leave the type's range, and `optimize` promises to round
  // no weight twice. A pruned or quantised weight stays as it is.
  if (weight.dtype() == DType::float16 || product->is<op::ConvTranspose>() ||
      weight->is<op::Quantized>() || (weight.dtype() == DType::bfloat16 && is_borrowed(weight)) ||
      product.builder->graph().pattern(weight.id)) {
    return std::nullopt;
  }
  Values inputs = {product.input(),
                   weight * reshape(vector, with(filled(weight.rank(), 1), 0, features))};
  if (bias) inputs.push_back(apply(op, {*bias, vector}, DType::float32));
  return layer(operation, inputs);
}

}  // namespace

Graph fold_affine(const Graph& graph) {
  Rewriter pass(graph);
  return pass.run([&](Id id) -> std::optional<Value> {
    const Node& node = graph[id];
    if ((!node.is(Op::add) && !node.is(Op::multiply)) || pass.must_round(id)) return std::nullopt;
    const int side = graph.input(id).constant ? 1 : 0;
    const Value product = pass(node.inputs[side]);
    const Value constant = pass(node.inputs[1 - side]);
    if (!product->is<op::Linear, op::Conv, op::ConvTranspose>() ||
        !pass.used_once(node.inputs[side]) || !constant->constant ||
        product.dtype() != node.dtype || !is_floating(constant.dtype())) {
      return std::nullopt;
    }
    const int axis = product->is<op::Linear>() ? node.rank() - 1 : 1;
    if (constant.shape() != with(filled(node.rank(), 1), axis, product.size(axis)) ||
        product.shape() != node.shape) {
      return std::nullopt;
    }
    pass.builder.origin = product->origin;
    const std::optional<Value> result =
        folded(product, node.as<op::Floating>()->op, reshape(constant, {node.shape[axis]}));
    if (!result) return std::nullopt;
    return pass.builder.absorb(pass.builder.absorb(*result, pass.builder.graph()[product.id]),
                               node);
  });
}

}  // namespace sateen::detail::graph
