// The arguments of the normalisation kernel. Both the host and the kernel include this.
#pragma once

#include "cuda/kernels/common/job.h"

namespace sateen::kernels {

struct NormJob : JobBase {
  static constexpr const char* kName = "NormJob";
  /// A block's rows, where x or the result has contiguous columns: 64 bytes or more of each.
  static constexpr int kRowsTogether = 32;
  /// Where warps that share a row leave their sums: a float for each thread, in each of two passes.
  static constexpr int kExchangeBytes = 2 * 1024 * 4;

  template <class View>
  struct Inputs {
    View x;
  };

  float epsilon;
  /// Blocks to a batch entry.
  unsigned tiles;
  /// For a rounded output: the scale of all its tokens, or 0.
  float token_scale;
};

}  // namespace sateen::kernels
