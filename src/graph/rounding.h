// Which roundings a rewrite must keep.
#pragma once

#include "graph/graph.h"

namespace sateen::detail::graph {

/// For each node, whether its value reaches a comparison, or another step that jumps, without
/// passing through a layer. Such a value is rounded to its type even where it is not stored.
inline std::vector<bool> reaches_a_comparison(const Graph& graph) {
  std::vector<bool> reaches(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (!node.is_discontinuous() && (!reaches[id] || node.is_layer())) continue;
    for (const Id input : node.inputs) reaches[input] = true;
  }
  return reaches;
}

}  // namespace sateen::detail::graph
