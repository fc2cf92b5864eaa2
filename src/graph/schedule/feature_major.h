// On a GPU, a V:N:M layer gathers fastest from a value that has each feature's tokens side by side.
#pragma once

#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

/// Such strides for a layer's result, if its readers gain more from them than it loses.
std::optional<Dims> feature_major_strides(const Graph& graph,
                                          const std::vector<std::vector<Id>>& users, Id layer,
                                          Device device);

/// Whether it is a linear layer that can gather from such an x.
bool gathers_features(const Graph& graph, Id layer, Device device);

}  // namespace sateen::detail::graph
