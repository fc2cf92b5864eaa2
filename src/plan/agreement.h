// Whether two plans compute the same thing.
#pragma once

#include <vector>

#include "core/meter.h"

namespace sateen::detail {

/// For each output: all of it if it is small, else stretches along its edges and within it.
using Samples = std::vector<std::vector<float>>;

/// Runs the plan into the problem's outputs, which must be scratch: their gaps are written too.
Samples sample_results(const Plan& plan, const Problem& problem, Meter& meter);

/// Whether the two differ by no more than another order of summation explains.
bool agree(const Problem& problem, const Samples& first, const Samples& second);

}  // namespace sateen::detail
