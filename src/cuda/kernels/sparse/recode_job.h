// The arguments of recode_kernel.cuh. Both the host and the kernel include this.
#pragma once

#include "cuda/kernels/sparse/sparse_layout.h"

namespace sateen::kernels {

/// Cuts a V:2:M row into runs of up to four neighbouring columns, none of which has more than two
/// values. With each run padded to four, the row is 2:4.
struct Runs {
  int m;

  /// The runs repeat after this many groups. Two groups of five are cut 4 + 2 + 4.
  [[nodiscard]] constexpr int groups() const { return m == 5 ? 2 : 1; }
  [[nodiscard]] constexpr int period() const { return m == 5 ? 3 : (m + 3) / 4; }
  /// Whether x needs the same padding, or can be read as it lies.
  [[nodiscard]] constexpr bool pads() const { return m % 4 != 0; }

  /// A run's first column. It ends where the next one starts.
  [[nodiscard]] constexpr int start(int run) const {
    const int within = run % period();
    return run / period() * groups() * m + (m == 5 && within == 2 ? 6 : 4 * within);
  }
};

struct RecodeJob {
  static constexpr int kThreads = 256;
  static constexpr int kTokensPerThread = 4;

  /// The groups of two rows that a thread turns into whole 8x8 matrices of 2:4 values.
  [[nodiscard]] static constexpr int groups_per_thread(int m) { return 4 * Runs{m}.groups(); }
  /// A cell's dense rows, padded so that eight of them meet every bank.
  [[nodiscard]] static constexpr int dense_pitch(int m) {
    return 2 * SparseLayout::kStepGroups * m + 16;
  }

  const char* weight;
  SparseLayout layout;
  /// Whether the weight may be read before the predecessor has ended.
  long long constant;
  /// Cells down the weight.
  long long bands;
  char* recoded;
  /// Of the recoded weight: its steps if it is 2:4, or its bytes to a row if it is dense.
  long long width;
  /// Later blocks pad x.
  long long weight_blocks;

  const char* x;
  char* padded_x;
  /// In bytes.
  long long x_pitch;
  long long tokens;
  long long k;
};

}  // namespace sateen::kernels
