// For an epilogue that a kernel cannot serve. The plain result goes to the workspace in float32, so
// it is still rounded once, and a product with nothing to add up then applies the epilogue.
#pragma once

#include <vector>

#include "core/backend.h"

namespace sateen::detail {

/// Only products have kernels for chunk, reductions and sparsify. The kernels of the other kinds
/// therefore see one part, and dense outputs that are each m by n.
bool needs_two_passes(const Problem& problem);

/// The back end's candidates for the first pass, each followed by its best for the second.
std::vector<Candidate> two_pass_candidates(const Backend& backend, const Problem& problem);

}  // namespace sateen::detail
