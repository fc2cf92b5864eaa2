// The operations of a description, each in terms of the graph's few kinds of node.
#pragma once

#include <functional>

#include "graph/model/arguments.h"

namespace sateen::detail::graph {

using Operator = std::function<Value(const Arguments&)>;
using OperatorTable = std::map<std::string_view, Operator>;

/// Null for an unknown name. The entry of a source that `specialize` makes itself is empty.
const Operator* find_operator(std::string_view name);

OperatorTable elementwise_operators();
OperatorTable layout_operators();
OperatorTable reducing_operators();
OperatorTable layer_operators();
OperatorTable window_operators();

Value resized(const Arguments& in);
Value softmax(Value x, int axis);
/// Pads one axis with a value; a negative amount cuts.
Value pad_with(Value x, int axis, std::int64_t before, std::int64_t after, Value fill);

}  // namespace sateen::detail::graph
