// The ways to run norms and pooling on a GPU.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

std::vector<Candidate> candidates_for(const Gpu& gpu, const Normalization& problem);
std::vector<Candidate> candidates_for(const Gpu& gpu, const Pooling& problem);

}  // namespace sateen::detail::cuda
