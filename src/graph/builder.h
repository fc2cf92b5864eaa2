// Makes a Graph. Every node is checked, and simplified as far as its inputs alone allow: equal
// nodes are one, views of views merge, and arithmetic on small literals is done at once.
//
// All of it throws ValueError or TypeError with the cause alone.
#pragma once

#include <map>
#include <span>

#include "core/support.h"
#include "graph/graph.h"
#include "graph/shapes.h"

namespace sateen::detail::graph {

template <class Error = ValueError>
[[noreturn]] void reject(const auto&... parts) {
  throw Error(concat(parts...));
}

class Builder;

/// A node of a builder's graph.
struct Value {
  Builder* builder = nullptr;
  Id id = 0;

  /// It lasts only until the next node is added.
  const Node* operator->() const;
  [[nodiscard]] Dims shape() const { return (*this)->shape; }
  [[nodiscard]] DType dtype() const { return (*this)->dtype; }
  [[nodiscard]] int rank() const { return (*this)->rank(); }
  [[nodiscard]] std::int64_t size(int axis) const { return (*this)->shape[axis]; }
  [[nodiscard]] Value input(int which = 0) const { return {builder, (*this)->inputs[which]}; }
  /// Counts a negative one from the last.
  [[nodiscard]] int axis(std::int64_t given) const;
};

using Values = std::vector<Value>;

class Builder {
 public:
  /// Of the nodes that are added next.
  int origin = 0;

  [[nodiscard]] const Graph& graph() const { return graph_; }

  /// The node must be valid.
  Value add(Node node);
  Value add(Operation operation, DType dtype, const Dims& shape, const Values& inputs = {});

  /// Notes that a layer does the work of another node, which may be of another graph.
  Value absorb(Value layer, const Node& other);

  Value literal(Array array);
  /// Without axes.
  Value number(double value, DType dtype = DType::float32);
  Value integer(std::int64_t value, DType dtype = DType::int64);
  Value integers(std::span<const std::int64_t> values);
  Value numbers(std::span<const float> values);
  /// The places along one axis of a shape, with size 1 along the others.
  Value places(const Dims& shape, int axis);

 private:
  Value insert(Node node);

  Graph graph_;
  std::map<Fingerprint, Id> known_;
};

void check_shape(const Dims& shape);
Dims broadcast(const Dims& a, const Dims& b);

Value reshape(Value x, const Dims& shape);
Value expand(Value x, const Dims& shape);
Value permute(Value x, const Dims& axes);
Value move_axis(Value x, int from, int to);
Value slice(Value x, int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1);
/// What is left of x if its repeated axes have size 1.
Value unexpanded(Value x);

Value cast(Value x, DType dtype);
/// By default the result has the type of the first input; for `where`, the second.
Value apply(Op op, Values inputs, std::optional<DType> wanted = {});
Value apply(IntegerOp op, Value a, Value b, std::optional<DType> wanted = {});

Value concatenate(Values pieces, int axis);
Value gather(Value x, int axis, Values indices, bool checked);
Value scatter(Value x, Value values, int axis, Values indices, bool checked);
/// To `shape`, which is x's with 1 on the reduced axes.
Value reduce(Value x, const Dims& shape, Combine combine, DType dtype, bool mean = false);

/// Takes its type from the first input, and its shape from the library's rule for it.
Value layer(Operation operation, const Values& inputs);

// These take floats or integers, and give the type of the value, or of the first.
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator+(Value a, double b);
Value operator*(Value a, double b);
Value less(Value a, Value b);
Value less(Value a, double b);
Value equal(Value a, Value b);
Value where(Value condition, Value a, Value b);
/// A scalar for arithmetic with `like`: an integer of its type, or a float32.
Value scalar_for(Value like, double value);

}  // namespace sateen::detail::graph
