// A quantised weight in the cells of kernels/quant/code_layout.h, on the host.
#pragma once

#include <span>

#include "core/quantized.h"
#include "cuda/kernels/quant/code_layout.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

/// Whether the card's 8-bit tensor cores take the weight as it is. Any other is decoded.
bool multiplies_bytes(const Gpu& gpu, const QuantizedForm& form);

kernels::CodeLayout code_layout(const QuantizedForm& form, bool multiplies_bytes);

/// Where the arrays after the cells start, in bytes.
struct CellOffsets {
  CellOffsets(const QuantizedForm& form, const kernels::CodeLayout& layout);

  std::int64_t row_scales;
  std::int64_t order;
  std::int64_t end;
};

std::vector<std::uint8_t> to_cells(const Codes& codes, const kernels::CodeLayout& layout);
/// The arrays of `codes` must have their sizes.
void from_cells(std::span<const std::uint8_t> cells, const kernels::CodeLayout& layout,
                Codes& codes);

}  // namespace sateen::detail::cuda
