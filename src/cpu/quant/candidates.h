// The plans of a product whose weight is quantised.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

std::vector<Candidate> quantized_candidates(const Kernels& kernels, const Product& problem);

}  // namespace sateen::detail::cpu
