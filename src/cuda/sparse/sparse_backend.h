// The kernels behind sparse_backend().
#pragma once

#include "cuda/jit/kernel.h"
#include "sateen/tensor.h"

namespace sateen::detail::cuda {

Source prune_source(DType values, DType scores);
Source expand_source(DType values, DType out);

}  // namespace sateen::detail::cuda
