// The shared memory of strip_kernel.cuh. Both the host and the kernel include this.
#pragma once

namespace sateen::kernels {

/// The warps' queues, their sums, and last the tokens if they are normalised.
struct StripQueue {
  /// Features in a step.
  static constexpr int kStep = 128;
  /// Of a step's 16-bit row: an odd number of 16-byte pieces, so that eight rows meet every bank.
  static constexpr int kPitch = 2 * kStep + 16;
  static constexpr int kPlainBytes = 16 * kPitch;
  /// A half of a warp normalises each.
  static constexpr int kNormalizedTokens = 2;
  /// For each of two passes, a sum for each token and warp.
  static constexpr int kExchangeBytes = 2 * 16 * kNormalizedTokens * 4;

  /// Of a step of one strip.
  int weight_bytes;
  int parts;
  int queued_tokens;

  [[nodiscard]] constexpr int stage_bytes() const {
    return parts * weight_bytes + queued_tokens * kPitch;
  }
  [[nodiscard]] constexpr int sums(int warps, int stages) const {
    return warps * stages * stage_bytes();
  }
  [[nodiscard]] constexpr int end(int warps, int stages) const {
    return sums(warps, stages) + (warps - 1) * parts * 512;
  }
  [[nodiscard]] static constexpr int token_pitch(int steps) { return 2 * kStep * steps + 16; }
};

}  // namespace sateen::kernels
