// Which values reach memory. All others are computed inside the maps that read them.
#pragma once

#include "graph/graph.h"

namespace sateen::detail::graph {

struct Storage {
  static constexpr int kAnyAxis = -1;

  bool stored = false;
  /// For a concatenation: its pieces are written one by one, or chosen among inside a map.
  bool by_pieces = false;
  /// The axis that a reader wants contiguous.
  int inner = kAnyAxis;
  /// A concatenation that it can be written straight into, and its start along the axis.
  std::optional<std::pair<Id, std::int64_t>> destination;
};

/// The axis of a layer's input that its kernels read fastest when it is contiguous.
int wanted_inner_axis(const Graph& graph, Id layer, int input);

/// `is_given` tells the nodes that are in memory already.
std::vector<Storage> choose_storage(const Graph& graph, const std::function<bool(Id)>& is_given);

}  // namespace sateen::detail::graph
