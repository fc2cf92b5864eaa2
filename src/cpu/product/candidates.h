// The ways to run a product or a convolution on the CPU.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

std::vector<Candidate> candidates_for(const Kernels& target, const Product& problem);

}  // namespace sateen::detail::cpu
