// The ways to run a convolution.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

std::vector<Candidate> conv_candidates(const Kernels& kernels, const Product& problem);

}  // namespace sateen::detail::cpu
