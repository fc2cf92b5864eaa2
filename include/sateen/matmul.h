// The broadcasting matrix product.
#pragma once

#include "sateen/options.h"
#include "sateen/tensor.h"

namespace sateen {

/// out = epilogue(a @ b) by numpy.matmul's rules, for a [..., M, K] and b [..., K, N]. Either may
/// have one axis, and the batch axes broadcast without being expanded. The rest is as for `linear`.
SATEEN_API void matmul(const TensorView& a, const TensorView& b, Outputs out,
                       const Options& options = {});

/// Checks the same arguments and says how `matmul` would run, without running or compiling.
SATEEN_API Explanation explain_matmul(const TensorView& a, const TensorView& b, Outputs out,
                                      const Options& options = {});

/// The shape of `matmul`'s product. Throws ValueError if the shapes do not fit.
SATEEN_API Dims matmul_shape(const Dims& a, const Dims& b);

}  // namespace sateen
