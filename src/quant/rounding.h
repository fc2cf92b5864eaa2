// From floats to the nearest codes.
#pragma once

#include "core/quantized.h"

namespace sateen::detail {

/// `weight` is a checked view of host memory, and `form` is its `form_for`, perhaps with zero
/// points. Throws ValueError, with the cause alone, for an element that no code can hold.
Codes round_to_codes(const TensorView& weight, const QuantizedForm& form);

}  // namespace sateen::detail
