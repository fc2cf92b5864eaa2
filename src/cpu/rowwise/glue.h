// The layers between a model's products, for the PyTorch rewrite.
//
// All arrays are float32 and not empty, and the axis that is named last is contiguous.
#pragma once

#include "core/pool_window.h"
#include "sateen/tensor.h"

namespace sateen::detail::cpu {

/// x and out are [images, height, width, channels]. The padding counts as minus infinity.
void max_pool(const TensorView& x, const TensorView& out, const glue::PoolWindow& window);

struct NormSettings {
  /// Vectors of the features; either may be null.
  const float* weight = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  /// LayerNorm, or else RMSNorm.
  bool centred = false;
};

/// x and out are [rows, features].
void normalize(const TensorView& x, const TensorView& out, const NormSettings& norm);

/// out = softmax(scale * q @ k.T) @ v, where each is [batch, heads, tokens, features]. The scale is
/// positive. A thread holds a copy of one head's k and v, so it is fast while those fit in L2.
void attend(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
            float scale);

}  // namespace sateen::detail::cpu
