// From a description to the graph for one set of shapes.
#pragma once

#include "graph/graph.h"
#include "graph/model/description.h"

namespace sateen::detail::graph {

/// Throws ValueError, naming the node, for whatever does not fit.
Graph specialize(const Description& model, const Weights& weights, std::span<const Dims> shapes);

}  // namespace sateen::detail::graph
