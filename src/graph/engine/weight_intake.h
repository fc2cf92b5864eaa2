// Checks and copies the weights that a caller hands to an engine.
#pragma once

#include "graph/model/description.h"
#include "graph/stored_weight.h"

namespace sateen::detail::graph {

Weights take_weights(const std::map<std::string, TensorView>& arrays,
                     const std::map<std::string, Pruning>& pruned, void* stream);

/// Each new one gets the type and the pattern of the one that it replaces.
Weights replace_weights(const Description& model, Weights weights,
                        const std::map<std::string, TensorView>& arrays, void* stream);

}  // namespace sateen::detail::graph
