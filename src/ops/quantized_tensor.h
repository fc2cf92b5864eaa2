// A QuantizedTensor's way to and from the portable form, and into a call.
#pragma once

#include "core/quantized.h"

namespace sateen::detail {

/// Both wait for the context's stream.
Codes read_back(const QuantizedTensor& tensor, const Context& context);
QuantizedTensor lay_out(const Codes& codes, Device device, const Context& context);

/// Stands in for the tensor while axes are folded. It has x's type, and its strides count rows.
TensorView view_beside(const Quantized& weight, const TensorView& x);

}  // namespace sateen::detail
