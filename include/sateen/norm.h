// Normalisation over the last axis.
#pragma once

#include <optional>

#include "sateen/options.h"
#include "sateen/tensor.h"

namespace sateen {

/// out = epilogue((x - mean) / sqrt(variance + eps) * weight + bias), for x and out [..., N].
///
/// weight and bias have shape [N] and any floating-point type. Everything is computed in float32
/// and rounded once. `out` may be the very same view as x; the rest is as for `linear`.
SATEEN_API void layer_norm(const TensorView& x, const std::optional<TensorView>& weight,
                           const std::optional<TensorView>& bias, Outputs out, double eps = 1e-5,
                           const Options& options = {});

/// out = epilogue(x / sqrt(mean(x * x) + eps) * weight), and otherwise like `layer_norm`.
SATEEN_API void rms_norm(const TensorView& x, const std::optional<TensorView>& weight, Outputs out,
                         double eps = 1e-6, const Options& options = {});

/// These check the same arguments and say how the call would run, without running or compiling.
SATEEN_API Explanation explain_layer_norm(const TensorView& x,
                                          const std::optional<TensorView>& weight,
                                          const std::optional<TensorView>& bias, Outputs out,
                                          double eps = 1e-5, const Options& options = {});
SATEEN_API Explanation explain_rms_norm(const TensorView& x,
                                        const std::optional<TensorView>& weight, Outputs out,
                                        double eps = 1e-6, const Options& options = {});

}  // namespace sateen
