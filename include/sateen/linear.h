// The linear layer.
#pragma once

#include <optional>

#include "sateen/options.h"
#include "sateen/tensor.h"
#include "sateen/weight.h"

namespace sateen {

/// out = epilogue(x @ weight.T + bias), for x [..., K], weight [N, K], bias [N] and out [..., N].
///
/// x and weight share one floating-point type, unless the weight is quantised; bias, operands and
/// out may each have any. Sums and the epilogue are computed in float32 and rounded once. `out` may
/// be the very same view as an epilogue operand, and overlaps no other input. GPU work is queued
/// and not waited for.
SATEEN_API void linear(const TensorView& x, const Weight& weight,
                       const std::optional<TensorView>& bias, Outputs out,
                       const Options& options = {});
/// The same for sparse activations. The weight must then be dense, raw or packed.
SATEEN_API void linear(const SparseTensor& x, const Weight& weight,
                       const std::optional<TensorView>& bias, Outputs out,
                       const Options& options = {});

/// Checks the same arguments and says how `linear` would run, without running or compiling.
SATEEN_API Explanation explain_linear(const TensorView& x, const Weight& weight,
                                      const std::optional<TensorView>& bias, Outputs out,
                                      const Options& options = {});
SATEEN_API Explanation explain_linear(const SparseTensor& x, const Weight& weight,
                                      const std::optional<TensorView>& bias, Outputs out,
                                      const Options& options = {});

/// The shape of `linear`'s product. Throws ValueError if the shapes do not fit.
SATEEN_API Dims linear_shape(const Dims& x, const Dims& weight);

}  // namespace sateen
