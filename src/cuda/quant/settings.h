// What a kernel that reads cells is told of them at compile time.
#pragma once

#include "cuda/jit/config.h"
#include "cuda/quant/cells.h"

namespace sateen::detail::cuda {

/// Whether the 8-bit tensor cores' sums go to float32 at every step. Without scales to apply on the
/// way, 32-bit integers hold those of fewer than 2^17 products.
inline bool promotes(const QuantizedForm& form, const TokenRounding& tokens) {
  return !form.type().integer || form.groups() > 1 || tokens.blocks || form.columns >= 1 << 17;
}

inline Settings code_settings(const QuantizedForm& form, const Matrix& tokens) {
  const kernels::CodeLayout layout = code_layout(form, tokens.rounding.has_value());
  return {{"kCode", static_cast<int>(form.format)},
          {"kCodeBits", layout.bits},
          {"kTwoOfFour", layout.sparse},
          {"kInMatrices", layout.in_matrices},
          {"kGroup", layout.group},
          {"kZeroPoints", layout.zero_points},
          {"kTokenBlocks", tokens.rounding && tokens.rounding->blocks},
          {"kPromotes", tokens.rounding && promotes(form, *tokens.rounding)}};
}

}  // namespace sateen::detail::cuda
