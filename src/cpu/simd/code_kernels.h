// The vector kernels for quantised weights, in a table like that of kernels.h.
//
// A weight lies in bands of 16 rows (quant/layout.h). A band is a list of lines, each of which has
// a 32-bit word of neighbouring codes for every row. The rows thus lie along the lanes, and a word
// is what one lane of a dot-product instruction takes.
#pragma once

#include "core/quantized.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// Rows of the weight that a kernel takes at once: four of the widest vectors.
inline constexpr int kCodePanelRows = 4 * kBandRows;
/// Columns are padded to a multiple of this, whose 2:4 positions fill a word.
inline constexpr int kCodeDepthUnit = 4 * kWordGroups;
/// Tokens whose sums fit beside the registers that decoding needs.
inline constexpr int kStreamedTokens = 4;
/// A sum of this many products of bytes stays below 2^31.
inline constexpr std::int64_t kLongestIntegerGroup = 1 << 16;

/// Where code `i` of a word of 4 or 8 bits lies. Four low nibbles come before the high ones, so
/// that a mask leaves neighbours.
constexpr int code_shift(int bits, int i) { return i % 4 * 8 + (bits == 4 ? i / 4 * 4 : 0); }
/// A word of codes that are 0. Integers are stored without a sign.
constexpr std::uint32_t zero_word(QuantizedFormat format) {
  return format == QuantizedFormat::int8   ? 0x80808080
         : format == QuantizedFormat::int4 ? 0x88888888
                                           : 0;
}

/// Four bands, from their first column.
struct CodePanel {
  const std::uint32_t* words = nullptr;
  /// From one band to the next.
  std::int64_t band_words = 0;
  /// [band][group][row of the band]. The zero points may be null.
  const float* scales = nullptr;
  const float* zero_points = nullptr;
  std::int64_t groups = 0;
  std::int64_t group_size = 0;
  /// The padded columns. The last group has all that remain.
  std::int64_t depth = 0;

  [[nodiscard]] std::int64_t end_of(std::int64_t group) const {
    return group + 1 < groups ? (group + 1) * group_size : depth;
  }
};

/// Rows of x in the form that a loop reads, each padded with zeros to the panel's depth.
struct Tokens {
  /// Floats, or four bytes to a word. The widened loop has the even bytes as 16-bit numbers, and
  /// depth / 4 words on, the odd ones.
  void* values = nullptr;
  /// In words.
  std::int64_t stride = 0;
  /// Of each token, for the integer loops.
  const float* scales = nullptr;
  /// [token][group]: the sum of the values. A float loop reads them only beside zero points.
  const float* totals = nullptr;
};

/// sums = tokens @ panel.T.
struct CodeProduct {
  int rows = 0;
  Tokens tokens;
  CodePanel panel;
  /// Aligned.
  Rows sums;
  /// Each line that is read requests the one this many bytes on.
  std::int64_t lead = 0;
  /// Whether a single row may add up in two chains. It changes the last bits, so it must not depend
  /// on how rows are shared out.
  bool lone = false;
};

struct CodeKernels {
  using Multiply = void (*)(const CodeProduct&);
  using Decode = void (*)(const CodePanel&, std::int64_t first, std::int64_t depth, float* to);

  /// For up to kStreamedTokens rows of floats. Codes become floats in registers.
  std::array<Multiply, kCodeTypes.size()> multiply_streamed;
  /// Writes the elements of some columns as the panels of `multiply_outer`.
  std::array<Decode, kCodeTypes.size()> decode;
  /// For up to kTileRows rows of int8, against int8 and against int4. The first needs the
  /// processor's dot product of bytes, and is null without it.
  std::array<Multiply, 2> multiply_dot;
  std::array<Multiply, 2> multiply_widened;

  /// Writes a 2:4 band's words with their zeros, for `units` of kCodeDepthUnit columns.
  void (*spread)(QuantizedFormat format, const std::uint32_t* kept, const std::uint32_t* positions,
                 std::int64_t units, std::uint32_t* to);

  // These read and write whole units of a token.
  /// The scale on which the largest magnitude is `largest`, or else `fixed` unless that is 0. It is
  /// NaN for a token that has no such scale, or holds a NaN.
  float (*token_scale)(const float* token, std::int64_t depth, float largest, float fixed);
  void (*round_to_bytes)(const float* token, std::int64_t depth, float scale, std::int8_t* to);
  /// Writes each code times the scale.
  void (*round_to_floats)(QuantizedFormat format, const float* token, std::int64_t depth,
                          float scale, float* to);
  void (*widen_bytes)(const std::int8_t* token, std::int64_t depth, std::int16_t* to);
  void (*add_up_bytes)(const std::int8_t* token, const CodePanel& groups, float* totals);
  void (*add_up_floats)(const float* token, const CodePanel& groups, float* totals);
};

/// Of the same instruction set as `kernels()`.
const CodeKernels& code_kernels();

}  // namespace sateen::detail::cpu
