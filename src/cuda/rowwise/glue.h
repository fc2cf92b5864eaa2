// The layers between a model's products, for the PyTorch rewrite. As kernels of ours they overlap
// their neighbours' launches, and write what the next product reads fastest.
//
// All arrays are on one GPU and have one type. Each function returns false, having done nothing, if
// it has no kernel for their sizes or layouts.
#pragma once

#include "core/pool_window.h"
#include "cuda/jit/kernel.h"
#include "sateen/tensor.h"

namespace sateen::detail::cuda {

/// x and out are [N, C, H, W] and channels-last. The padding counts as minus infinity.
bool max_pool(const TensorView& x, const TensorView& out, const glue::PoolWindow& window,
              void* stream);
Source max_pool_source(DType dtype, int height, int width);

struct NormSettings {
  /// Vectors of the features; either may be null.
  const TensorView* weight;
  const TensorView* bias;
  float epsilon;
  /// LayerNorm, or else RMSNorm.
  bool centred;
};

/// x and out are [rows, features]. If out is feature-major, each of its features is written up to a
/// multiple of 8 rows.
bool normalize(const TensorView& x, const TensorView& out, const NormSettings& norm, void* stream);
Source normalize_source(DType dtype, int lanes, int pieces, bool centred, bool turned);

}  // namespace sateen::detail::cuda
