// Chooses how a kernel reaches each output and epilogue operand.
#pragma once

#include <vector>

#include "core/problem.h"
#include "cuda/kernels/common/ports.h"

namespace sateen::detail::cuda {

/// What a kernel has room for.
struct PortBudget {
  /// Matrices that may pass through shared memory; outputs come first.
  int staged = 0;
  bool tma = false;
  /// Row and column vectors that may be held in registers through the multiply loop.
  int early = 0;
  /// Whether the kernel works on single elements. It then needs no more than `strided`.
  bool elementwise = false;
  /// For such a kernel, the neighbours in a row that a thread takes together.
  int run = 1;
  /// Whether it can stage matrices whose columns are contiguous.
  bool transposes = false;
  /// Whether such an output can be written in whole lines; if not, a warp writes 32-byte pieces.
  bool group_stores = false;
};

/// For the outputs, the operands, then the indices.
std::vector<kernels::Port> choose_ports(const ProblemBase& problem, PortBudget budget);

/// The scale of all the tokens of a rounded output, or else 0.
inline float fixed_token_scale(const ProblemBase& problem) {
  return problem.outputs.back().rounding.value_or(TokenRounding{}).scale;
}

int count_staged(const std::vector<kernels::Port>& ports);

}  // namespace sateen::detail::cuda
