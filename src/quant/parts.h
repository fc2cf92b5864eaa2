// From arrays of codes and scales to the portable form.
#pragma once

#include "core/quantized.h"

namespace sateen::detail {

/// The views are checked ones of host memory. Throws ValueError or TypeError with the cause alone.
Codes gather_parts(const QuantizedParts& parts, const Quantization& quantization);

}  // namespace sateen::detail
