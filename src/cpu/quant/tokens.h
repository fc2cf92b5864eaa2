// A block of x's rows, in the form that a loop over codes reads.
#pragma once

#include "core/problem.h"
#include "cpu/quant/layout.h"
#include "cpu/runtime/batch.h"
#include "cpu/runtime/cut.h"
#include "cpu/runtime/memory.h"

namespace sateen::detail::cpu {

/// How tokens meet the codes.
enum class CodeLoop : std::uint8_t {
  /// For few tokens: codes become floats in registers.
  streamed,
  /// For many: a block of the weight becomes floats in the cache, for the dense loop.
  decoded,
  /// int8 tokens, with the processor's dot product of bytes or as 16-bit numbers.
  dot,
  widened,
};

constexpr bool is_integer(CodeLoop loop) { return loop >= CodeLoop::dot; }
constexpr std::int64_t token_bytes(CodeLoop loop) {
  return loop == CodeLoop::dot ? 1 : loop == CodeLoop::widened ? 2 : 4;
}

/// One thread's copy. Tokens are reordered, rounded and padded on their way into its cache, so
/// rounding is no pass over memory.
class TokenBlock {
 public:
  TokenBlock(const Kernels& kernels, const CodeKernels& code_kernels, const Product& problem,
             const CodeLayout& layout, CodeLoop loop, std::int64_t most_rows, Arena& arena);

  /// `rows` count through the batch's entries. A block is not read twice in a row.
  void read(const Batch& batch, Range rows);
  /// From a row of the block on.
  [[nodiscard]] Tokens from(std::int64_t row) const;

 private:
  /// The token as floats in the order of the codes: where it lies, or else in `spare`.
  const float* floats_of(const Strided& token, float* spare) const;
  void keep_as_floats(const Strided& token, std::int64_t row) const;
  void keep_as_integers(const Strided& token, std::int64_t row) const;
  [[nodiscard]] float scale_of(const float* token) const;

  const Kernels& kernels_;
  const CodeKernels& code_kernels_;
  const Product& problem_;
  const QuantizedForm& form_;
  const CodeLayout& layout_;
  CodeLoop loop_;
  /// In words.
  std::int64_t stride_;
  float* values_;
  float* scales_;
  float* totals_;
  float* unordered_;
  float* spare_;
  std::int8_t* bytes_;
  Range held_;
};

}  // namespace sateen::detail::cpu
