// How a quantised weight and rounded tokens lie in GPU memory. The host and the kernels share this.
#pragma once

namespace sateen::kernels {

/// In the order of sateen::QuantizedFormat.
enum class Code { int8, fp8, int4, float16, bfloat16 };

/// A weight is made of cells of 64 rows by 128 columns, so that one bulk copy fills a stage. A cell
/// has two halves of 64 columns, each with its codes and then its 2:4 positions, and last the
/// scales of its groups. Each row's own scale follows all the cells, and then the order.
///
/// Padding has valid positions and finite values, and only meets tokens that are padded with zeros.
struct CodeLayout {
  static constexpr int kRows = 64;
  static constexpr int kColumns = 128;
  static constexpr int kHalfColumns = 64;
  /// A word for each thread of a warpgroup.
  static constexpr int kPositionBytes = 512;
  /// From a scale to its zero point.
  static constexpr int kZeroPointOffset = 8;

  int bits;
  int sparse;
  /// The codes are matrices of 8 rows by 16 bytes, which the tensor cores read for themselves. If
  /// not, each thread finds side by side those that it decodes into its fragments.
  int in_matrices;
  /// The columns that share a scale in a cell; 0 if cells have none.
  int group;
  int zero_points;

  /// The codes of a row in a half.
  [[nodiscard]] constexpr int kept() const { return sparse != 0 ? kHalfColumns / 2 : kHalfColumns; }
  [[nodiscard]] constexpr int code_bytes() const { return kRows * kept() * bits / 8; }
  [[nodiscard]] constexpr int half_bytes() const { return code_bytes() + sparse * kPositionBytes; }
  [[nodiscard]] constexpr int group_bytes() const { return kRows * (zero_points != 0 ? 8 : 4); }
  [[nodiscard]] constexpr int scale_bytes() const {
    return group > 0 ? kColumns / group * group_bytes() : 0;
  }
  [[nodiscard]] constexpr int cell_bytes() const { return 2 * half_bytes() + scale_bytes(); }
  /// What a thread reads at once.
  [[nodiscard]] constexpr int vector_bytes() const { return code_bytes() < 2048 ? 8 : 16; }

  // The rest are places in a cell.

  /// In bits. `i` counts the codes that the row keeps.
  [[nodiscard]] constexpr int code(int row, int i) const {
    const int half = i / kept() * half_bytes();
    i %= kept();
    if (in_matrices != 0) {
      const int bit = i * bits;
      return 8 * (half + row / 8 * kept() * bits + bit / 128 * 128 + row % 8 * 16) + bit % 128;
    }
    // The two codes of one of a fragment's four registers are 16 bits apart.
    const int thread = row / 16 * 32 + row % 8 * 4 + i % 8 / 2;
    const int pair = i / 8 * 2 + row / 8 % 2;
    const int bit = pair * bits / 16 * 32 + pair * bits % 16 + i % 2 * 16;
    const int vector = 8 * vector_bytes();
    return 8 * half + (bit / vector * 128 + thread) * vector + bit % vector;
  }
  /// In bits: the two positions among the columns from 4 * `four`.
  [[nodiscard]] constexpr int positions(int row, int four) const {
    const int first =
        8 * (four / 16 * half_bytes() + code_bytes()) + (row / 16 * 8 + row % 8) * 128;
    const int lower = row / 8 % 2;
    four %= 16;
    return first + (in_matrices != 0 ? four / 8 * 64 + lower * 32 + four % 8 * 4
                                     : four / 4 * 32 + lower * 16 + four % 4 * 4);
  }
  /// In bytes. A thread's two rows are neighbours, and their zero points follow.
  [[nodiscard]] constexpr int scale(int row, int column) const {
    return 2 * half_bytes() + column / group * group_bytes() +
           (row / 16 * 8 + row % 8) * (group_bytes() / 32) + row / 8 % 2 * 4;
  }
};

/// Tokens of 8 bits: their rows, padded with zeros to 16 bytes, and then the scales.
///
/// Each token has a float32 scale, or else each block of its features has a byte, which is the top
/// one of a float32: a power of four, times two. That costs FP8 two of its fifteen binades at most,
/// and a thread can hold all that it needs for a step.
struct TokenLayout {
  static constexpr int kBlock = CodeLayout::kColumns;
  /// Among so many tokens, the 16 bytes of those whose sums a thread holds are side by side.
  static constexpr int kTokensTogether = 64;

  long long tokens;
  long long features;

  [[nodiscard]] constexpr long long pitch() const { return (features + 15) / 16 * 16; }
  [[nodiscard]] constexpr long long scales() const { return tokens * pitch(); }
  [[nodiscard]] constexpr long long block_scales(long long block) const {
    return scales() + block * ((tokens + kTokensTogether - 1) / kTokensTogether * kTokensTogether);
  }
  /// Of a token's byte among those of a block.
  [[nodiscard]] static constexpr unsigned place(unsigned token) {
    return token - token % kTokensTogether + token % 8 / 2 * 16 + token / 8 % 8 * 2 + token % 2;
  }
};

}  // namespace sateen::kernels
