// The ways to run attention on the CPU.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

std::vector<Candidate> candidates_for(const Kernels& target, const Attention& problem);

}  // namespace sateen::detail::cpu
