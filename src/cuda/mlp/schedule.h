// The ways to run an MLP in one launch: see kernels/mlp/mlp_kernel.cuh.
#pragma once

#include <vector>

#include "core/problem.h"
#include "cuda/jit/config.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

struct MlpTile {
  /// The features of a block, which are a cell's rows and its dense columns.
  static constexpr int kBlock = 64;

  int tokens = 0;
  /// Those that multiply.
  int warpgroups = 0;
  /// Blocks of a cluster among which the hidden features are divided.
  int splits = 1;

  /// The hidden features that one thread block makes in a round.
  [[nodiscard]] int round_features() const { return kBlock * warpgroups; }
  [[nodiscard]] int rounds(const Mlp& p) const {
    return static_cast<int>(p.first.n / round_features() / splits);
  }
  /// The blocks of the result that a warpgroup sums. The last may lie past the edge.
  [[nodiscard]] int fragments(const Mlp& p) const {
    return static_cast<int>((p.n + round_features() - 1) / round_features());
  }
  /// The cells that a warpgroup multiplies in a round.
  [[nodiscard]] int round_cells(const Mlp& p) const {
    return static_cast<int>(p.first.k / kBlock) + fragments(p) * warpgroups;
  }
};

struct MlpSchedule : KernelConfig {
  MlpTile tile;
  std::int64_t tiles = 0;
};

/// Empty if no kernel takes the problem.
std::vector<MlpSchedule> mlp_schedules(const Gpu& gpu, const Mlp& problem);

/// The second layer's operands that vary from token to token.
std::vector<const Matrix*> token_operands(const Mlp& problem);

}  // namespace sateen::detail::cuda
