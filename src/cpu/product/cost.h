// What a blocking is expected to cost.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/problem.h"
#include "cpu/product/blocking.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

inline constexpr double kCyclesPerMicrosecond = 3500;

inline double real(std::int64_t count) { return static_cast<double>(count); }

/// Reading from memory hides mostly behind arithmetic.
inline double overlapped(double work, double memory) {
  return std::max(work, memory) + std::min(work, memory) / 4;
}

/// With AVX-512, AMD's cores shuffle on more units than Intel's, where each takes a multiply-add's.
bool has_fast_shuffles(const Kernels& kernels);

/// What the epilogue pays for an element of the matrices that it cannot move by whole vectors.
double scattered(const Product& problem);

/// The estimated cycles on one core.
double cycles(const Kernels& kernels, const Product& problem, const Blocking& blocking);

}  // namespace sateen::detail::cpu
