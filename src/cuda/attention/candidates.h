// The ways to run attention on a GPU.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

std::vector<Candidate> candidates_for(const Gpu& gpu, const Attention& problem);

}  // namespace sateen::detail::cuda
