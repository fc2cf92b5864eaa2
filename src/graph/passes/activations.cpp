#include <cmath>
#include <numbers>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace sateen::detail::graph {
namespace {

/// If the node is 1 + erf(x / sqrt 2), with the constant rounded to its type: x.
std::optional<Id> argument_of_cdf(const Rewriter& pass, Id id) {
  const auto sum = pass.with_scalar(id, Op::add);
  if (!sum || sum->second != 1 || !pass.old[sum->first].is(Op::erf)) return std::nullopt;
  const auto scaled = pass.scaling(pass.old[sum->first].inputs[0]);
  const double tolerance = 2 * element_type(pass.old[id].dtype).epsilon;
  if (!scaled || std::abs(scaled->second * std::numbers::sqrt2 - 1) > tolerance)
    return std::nullopt;
  return scaled->first;
}

std::optional<Value> activation(Rewriter& pass, Id id) {
  const Graph& graph = pass.old;
  if (!graph[id].is(Op::multiply) || pass.must_round(id)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Id x = graph[id].inputs[side];
    const Id other = graph[id].inputs[1 - side];
    if (graph[other].is(Op::sigmoid) && graph[other].inputs[0] == x) {
      return apply(Op::silu, {pass(x)}, graph[id].dtype);
    }
    if (!graph[other].is(Op::multiply)) continue;
    // A half, x and the sum, grouped in any way.
    std::array factors = {x, graph[other].inputs[0], graph[other].inputs[1]};
    std::ranges::sort(factors);
    do {
      if (graph[factors[0]].scalar() == 0.5 && argument_of_cdf(pass, factors[1]) == factors[2]) {
        return apply(Op::gelu, {pass(factors[2])}, graph[id].dtype);
      }
    } while (std::ranges::next_permutation(factors).found);
  }
  return std::nullopt;
}

}  // namespace

Graph recognize_activations(const Graph& graph) {
  Rewriter pass(graph);
  return pass.run([&](Id id) { return activation(pass, id); });
}

}  // namespace sateen::detail::graph
