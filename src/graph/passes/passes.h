// Each pass makes a graph with the same results. One may drop roundings between the steps that it
// fuses, but none that a cast asks for, and none before a comparison.
#pragma once

#include "graph/graph.h"

namespace sateen::detail::graph {

/// x * sigmoid(x), and GELU written with erf.
Graph recognize_activations(const Graph& graph);
/// LayerNorm and RMSNorm written with means.
Graph recognize_norms(const Graph& graph);
/// Two products around a softmax, with any scales and masks.
Graph recognize_attention(const Graph& graph);
/// Attention takes over the scales of q and k, and reads repeated key heads once.
Graph simplify_attention(const Graph& graph);
/// A boolean mask loses what hides nothing, and gives attention the lengths of the keys, so that
/// padding and an unfilled cache are not read.
Graph simplify_masks(const Graph& graph);
/// A constant scale or shift of each feature, such as a batch norm, goes into a layer's weights.
Graph fold_affine(const Graph& graph);
/// Linear layers that read the same x become one: QKV, and the two halves of a gated MLP.
Graph merge_linears(const Graph& graph);
/// A concatenation that extends an earlier one is written so, and can then share its memory.
Graph nest_concatenations(const Graph& graph);
/// Winograd's rounding errors spread over a tile. So it is ruled out where they could turn an exact
/// zero into a sign, or everywhere.
Graph keep_convolutions_exact(const Graph& graph, bool everywhere);
/// The element-wise work after each layer becomes its epilogue.
Graph fuse_epilogues(const Graph& graph);

/// All of them, in order.
Graph optimize(Graph graph, bool without_winograd);

}  // namespace sateen::detail::graph
