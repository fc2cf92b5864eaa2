#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace sateen::detail::graph {
namespace {

/// If the node is a mean along one axis: that axis.
std::optional<int> axis_of_mean(const Graph& graph, Id id) {
  const auto* reduce = graph[id].as<op::Reduce>();
  if (reduce == nullptr || reduce->scale == 1) return std::nullopt;
  const Dims& whole = graph.input(id).shape;
  for (int axis = 0; axis < whole.size(); ++axis) {
    if (with(whole, axis, 1) == graph[id].shape) return axis;
  }
  return std::nullopt;
}

/// If the node is x / sqrt(y), however it is written: x and y.
std::optional<std::pair<Id, Id>> over_root(const Graph& graph, Id id) {
  const std::vector<Id>& in = graph[id].inputs;
  if (graph[id].is(Op::divide) && graph[in[1]].is(Op::sqrt))
    return {{in[0], graph[in[1]].inputs[0]}};
  for (int side = 0; graph[id].is(Op::multiply) && side < 2; ++side) {
    const Node& factor = graph[in[side]];
    if (factor.is(Op::rsqrt)) return {{in[1 - side], factor.inputs[0]}};
    if (factor.is(Op::divide) && graph[factor.inputs[0]].scalar() == 1 &&
        graph[factor.inputs[1]].is(Op::sqrt)) {
      return {{in[1 - side], graph[factor.inputs[1]].inputs[0]}};
    }
  }
  return std::nullopt;
}

std::optional<Value> written_out_norm(Rewriter& pass, Id id) {
  const Graph& graph = pass.old;
  const auto quotient = over_root(graph, id);
  if (!quotient || pass.must_round(id)) return std::nullopt;
  const auto [mean_square, eps] =
      pass.with_scalar(quotient->second, Op::add).value_or(std::pair(quotient->second, 0.0));
  const std::optional<int> axis = axis_of_mean(graph, mean_square);
  if (!axis || !(eps >= 0 && eps <= 1)) return std::nullopt;
  Id x = pass.unwidened(quotient->first);
  const Node& square = graph.input(mean_square);
  if (!square.is(Op::multiply) || square.inputs[0] != square.inputs[1] ||
      pass.unwidened(square.inputs[0]) != x || !is_floating(graph[x].dtype)) {
    return std::nullopt;
  }

  const std::vector<Id>& terms = graph[x].inputs;
  const bool centred = graph[x].is(Op::subtract) && axis_of_mean(graph, terms[1]) == axis &&
                       pass.unwidened(graph[terms[1]].inputs[0]) == pass.unwidened(terms[0]);
  if (centred) x = pass.unwidened(terms[0]);
  const int last = graph[x].rank() - 1;
  const Value rows = move_axis(pass(x), *axis, last);
  return move_axis(
      pass.builder.add(op::Normalize{{centred, eps}}, graph[id].dtype, rows.shape(), {rows}), last,
      *axis);
}

}  // namespace

Graph recognize_norms(const Graph& graph) {
  Rewriter pass(graph);
  return pass.run([&](Id id) { return written_out_norm(pass, id); });
}

}  // namespace sateen::detail::graph
