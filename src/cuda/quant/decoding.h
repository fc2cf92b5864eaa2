// Runs a quantised weight as a dense one of x's type, which each call first writes to its
// workspace. Tokens that are to be rounded pass through the workspace too.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cuda/jit/kernel.h"

namespace sateen::detail::cuda {

Source round_tokens_source(QuantizedFormat format, DType x);

/// The dense product that follows those passes.
Product decoded_product(Product problem, std::byte* workspace = nullptr);

std::vector<Candidate> decoded_candidates(const Gpu& gpu, const Product& problem);

}  // namespace sateen::detail::cuda
