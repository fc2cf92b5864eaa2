// Which kernels can round their result for the quantised product that reads it.
#pragma once

#include "core/problem.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

// See Backend.
std::optional<TokenRounding> rounding_for(const Gpu& gpu, const Product& reader);
std::optional<TokenRounding> rounding_by(const Gpu& gpu, const Problem& writer,
                                         TokenRounding rounding, bool keeps_floats);

}  // namespace sateen::detail::cuda
