// From a description to the graph for one set of shapes.
#pragma once

#include "graph/graph.h"
#include "graph/model/description.h"

namespace sateen::detail::graph {

/// An input, as far as a graph depends on it.
struct InputForm {
  Dims shape;
  /// Its node then has the axes in the order of memory, so that copying it in moves one block.
  bool channels_last = false;

  friend bool operator==(const InputForm&, const InputForm&) = default;
};
using Signature = std::vector<InputForm>;

inline const Dims kChannelsLast = {0, 2, 3, 1};

/// Throws ValueError, naming the node, for whatever does not fit.
Graph specialize(const Description& model, const Weights& weights, const Signature& signature);

}  // namespace sateen::detail::graph
