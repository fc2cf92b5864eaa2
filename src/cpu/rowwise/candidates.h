// The ways to run norms and pooling on the CPU.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

std::vector<Candidate> candidates_for(const Kernels& target, const Normalization& problem);
std::vector<Candidate> candidates_for(const Kernels& target, const Pooling& problem);

}  // namespace sateen::detail::cpu
