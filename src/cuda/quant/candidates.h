// The plans of a quantised product.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

std::vector<Candidate> quantized_candidates(const Gpu& gpu, const Product& problem);

}  // namespace sateen::detail::cuda
