// A quantised weight on the GPU: moving it there and back, and writing it as floats.
#pragma once

#include "cuda/jit/kernel.h"
#include "cuda/kernels/quant/code_job.h"
#include "cuda/quant/cells.h"

namespace sateen::detail::cuda {

Source decode_source(QuantizedFormat format, bool two_of_four, bool in_matrices, DType out);

/// Writes a weight's elements as floats. The GPU's context must be current.
class Decoder {
 public:
  Decoder(const Gpu& gpu, const QuantizedForm& form, DType out);

  [[nodiscard]] const Kernel& kernel() const;
  /// The strides count bytes. Unless `whole`, the rows' own scales and the order are left out.
  void launch(const void* storage, void* out, std::array<std::int64_t, 2> strides, bool whole,
              void* stream) const;

 private:
  const Gpu& gpu_;
  QuantizedForm form_;
  kernels::CodeLayout layout_;
  DType out_;
};

}  // namespace sateen::detail::cuda
