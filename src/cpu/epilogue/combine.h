// What each reduction does to two partial results.
#pragma once

#include <cmath>
#include <limits>

#include "epilogue/program.h"

namespace sateen::detail::cpu {

constexpr float identity(Reduction kind) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  return kind == Reduction::max ? -kInfinity : kind == Reduction::min ? kInfinity : 0;
}

template <Reduction kKind>
double combine(double a, double b) {
  if constexpr (kKind == Reduction::sum) return a + b;
  const bool wins = kKind == Reduction::max ? a > b : a < b;
  return wins || std::isnan(a) ? a : b;
}

}  // namespace sateen::detail::cpu
