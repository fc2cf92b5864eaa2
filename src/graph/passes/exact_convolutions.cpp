#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace sateen::detail::graph {
namespace {

bool needs_exact_zeros(const Node& node, std::size_t input) {
  return node.is_discontinuous() || node.is(Op::sqrt) || node.is(Op::rsqrt) || node.is(Op::log) ||
         node.is(Op::power) || (node.is(Op::divide) && input == 1);
}

}  // namespace

Graph keep_convolutions_exact(const Graph& graph, bool everywhere) {
  std::vector<bool> exact(graph.size(), everywhere);
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    // Zeros survive all but a layer or a sum.
    const auto* reduce = node.as<op::Reduce>();
    const bool hides = (node.is_layer() && !node.is<op::MaxPool>()) ||
                       (reduce != nullptr && reduce->combine == Combine::sum) || node.is(Op::exp);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (needs_exact_zeros(node, i) || (exact[id] && !hides)) exact[node.inputs[i]] = true;
    }
  }
  Rewriter pass(graph);
  return pass.run([&](Id id) -> std::optional<Value> {
    if (!exact[id]) return std::nullopt;
    Node node = pass.copy(id);
    if (auto* conv = std::get_if<op::Conv>(&node.operation))
      conv->conv.algorithm = ConvAlgorithm::gemm;
    if (auto* conv = std::get_if<op::ConvTranspose>(&node.operation))
      conv->conv.algorithm = ConvAlgorithm::gemm;
    return pass.builder.add(std::move(node));
  });
}

}  // namespace sateen::detail::graph
