// What identifies a node's value.
#pragma once

#include "graph/graph.h"

namespace sateen::detail::graph {

/// The node's inputs are in the graph.
Fingerprint fingerprint_of(const Node& node, const Graph& graph);

}  // namespace sateen::detail::graph
