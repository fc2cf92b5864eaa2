// What a blocking is expected to cost.
#pragma once

#include "core/problem.h"
#include "cpu/blocking.h"
#include "cpu/kernels.h"

namespace sateen::detail::cpu {

inline constexpr double kCyclesPerMicrosecond = 3500;

/// The estimated cycles on one core. The figures are Zen 5's, and only their proportions matter.
double cycles(const Kernels& kernels, const Problem& problem, const Blocking& blocking);

}  // namespace sateen::detail::cpu
