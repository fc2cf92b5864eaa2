// The shared memory of strip_kernel.cuh. Both the host and the kernel include this.
#pragma once

#include "cuda/kernels/quant/code_layout.h"

namespace sateen::kernels {

/// A stage holds a quarter of a cell for each part, and then the tokens.
struct StripQueue {
  /// An odd number of 16-byte pieces, so that eight tokens meet every bank.
  static constexpr int kTokenPitch = 2 * CodeLayout::kColumns + 16;

  CodeLayout layout;
  int parts;
  int tokens;

  [[nodiscard]] constexpr int stage_bytes() const {
    return parts * layout.cell_bytes() / 4 + tokens * kTokenPitch;
  }
  /// The warps' queues, and then their sums.
  [[nodiscard]] constexpr int shared_bytes(int warps, int stages) const {
    return warps * stages * stage_bytes() + (warps - 1) * parts * 512;
  }
};

}  // namespace sateen::kernels
