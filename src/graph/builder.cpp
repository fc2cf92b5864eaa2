#include "graph/builder.h"

#include <algorithm>
#include <cstring>

#include "graph/fingerprint.h"
#include "graph/schedule/evaluate.h"

namespace sateen::detail::graph {
namespace {

/// Shapes and scalars, which later nodes may need to know.
constexpr std::int64_t kLargestFolded = 2 * kMaxRank;

template <class T>
Array array_of(DType dtype, const Dims& shape, std::span<const T> values) {
  Array array = Array::empty(dtype, shape);
  std::ranges::copy(values, static_cast<T*>(array.storage.get()));
  return array;
}

}  // namespace

const Node* Value::operator->() const { return &builder->graph()[id]; }

int Value::axis(std::int64_t given) const {
  if (given < -rank() || given >= rank()) reject("shape ", shape(), " has no axis ", given);
  return static_cast<int>(given < 0 ? given + rank() : given);
}

void check_shape(const Dims& shape) {
  double elements = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) reject("shape ", shape, " has a negative size");
    elements *= static_cast<double>(std::max<std::int64_t>(size, 1));
  }
  if (elements > kMaxElements) {
    reject("shape ", shape, " is too large; a value may have ", kMaxElements, " elements");
  }
}

Dims broadcast(const Dims& a, const Dims& b) {
  const std::optional<Dims> shape = broadcast_shapes(a, b);
  if (!shape) reject("shapes ", a, " and ", b, " do not broadcast");
  return *shape;
}

Value Builder::add(Operation operation, DType dtype, const Dims& shape, const Values& inputs) {
  Node node{std::move(operation), dtype, shape};
  for (const Value input : inputs) node.inputs.push_back(input.id);
  return add(std::move(node));
}

Value Builder::add(Node node) {
  check_shape(node.shape);
  if (node.is<op::Input, op::State, op::Literal>()) return insert(std::move(node));
  if (node.elements() == 0) return literal(Array::empty(node.dtype, node.shape));
  const bool known =
      node.elements() <= kLargestFolded &&
      std::ranges::all_of(node.inputs, [this](Id id) { return graph_[id].is<op::Literal>(); });
  if (!known || node.is_layer() || node.is<op::Quantized>()) return insert(std::move(node));
  if (const auto* weight = node.as<op::Weight>()) return literal(weight->stored->read());
  if (node.is<op::Reshape>()) {
    return literal(
        {node.dtype, node.shape, graph_[node.inputs[0]].as<op::Literal>()->array.storage});
  }
  // A repeated scalar stays one.
  if (node.is<op::Expand>()) return insert(std::move(node));
  const Value value = insert(std::move(node));
  return literal(evaluate(graph_, value.id));
}

Value Builder::insert(Node node) {
  node.origin = origin;
  node.constant = !node.is<op::Input, op::State>() &&
                  std::ranges::all_of(node.inputs, [this](Id id) { return graph_[id].constant; });
  node.fingerprint = fingerprint_of(node, graph_);
  const auto [place, is_new] = known_.emplace(node.fingerprint, graph_.size());
  if (is_new) graph_.nodes.push_back(std::move(node));
  return {this, place->second};
}

Value Builder::absorb(Value layer, const Node& other) {
  std::vector<int> origins = other.absorbed;
  origins.push_back(other.origin);
  std::vector<int>& absorbed = graph_.nodes[layer.id].absorbed;
  for (const int each : origins) {
    if (std::ranges::count(absorbed, each) == 0) absorbed.push_back(each);
  }
  return layer;
}

Value Builder::literal(Array array) {
  const DType dtype = array.dtype;
  const Dims shape = array.shape;
  return insert({op::Literal{std::move(array)}, dtype, shape});
}

Value Builder::number(double value, DType dtype) {
  const auto rounded = static_cast<float>(value);
  return cast(literal(array_of<float>(DType::float32, {}, {&rounded, 1})), dtype);
}

Value Builder::integer(std::int64_t value, DType dtype) {
  return cast(literal(array_of<std::int64_t>(DType::int64, {}, {&value, 1})), dtype);
}

Value Builder::integers(std::span<const std::int64_t> values) {
  return literal(array_of(DType::int64, {std::ssize(values)}, values));
}

Value Builder::numbers(std::span<const float> values) {
  return literal(array_of(DType::float32, {std::ssize(values)}, values));
}

Value Builder::places(const Dims& shape, int axis) {
  return reshape(add(op::Iota{}, DType::int64, {shape[axis]}),
                 with(filled(shape.size(), 1), axis, shape[axis]));
}

}  // namespace sateen::detail::graph
