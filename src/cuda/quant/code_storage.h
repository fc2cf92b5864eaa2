// A quantised weight on the GPU: the arrays of the portable form, one after another.
#pragma once

#include "core/quantized.h"
#include "cuda/jit/kernel.h"

namespace sateen::detail::cuda {

Source decode_source(QuantizedFormat format, DType out);

/// Writes the elements to a matrix with these strides in bytes. The GPU's context must be current.
void launch_decode(const Gpu& gpu, const Kernel& kernel, const QuantizedForm& form,
                   const void* storage, void* out, std::array<std::int64_t, 2> strides,
                   void* stream);

}  // namespace sateen::detail::cuda
