// A layer's node as a call of the library's operation.
#pragma once

#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

/// Whether it is a convolution that only mixes each pixel's channels. Its weight is then packed as
/// a linear layer's, which unlike a filter keeps no second copy.
bool is_pointwise(const Graph& graph, Id id);

/// The views are the node's inputs and then its output. With `weight`, that of input 1 is ignored.
Step::MakeDraft layer_call(const Node& node, const std::optional<Weight>& weight);

/// The same call, whose float32 products may round their inputs.
Step::MakeDraft with_tf32(Step::MakeDraft make);

/// Views at made-up addresses that are aligned as the real ones will be.
std::vector<TensorView> pretend_views(std::span<const Place> places, Device device);
TensorView view_of(const Place& place, std::byte* buffer, Device device);

}  // namespace sateen::detail::graph
