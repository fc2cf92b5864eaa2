// The layers between a model's products, for the PyTorch rewrite. As kernels of ours they overlap
// their neighbours' launches, and write what the next product reads fastest.
//
// All arrays are on one GPU and have one type. Each function returns false, having done nothing, if
// it has no kernel for their sizes or layouts.
#pragma once

#include <array>
#include <optional>

#include "cuda/kernel.h"
#include "sateen/tensor.h"

namespace sateen::detail::cuda {

struct PoolWindow {
  std::array<int, 2> size;
  std::array<int, 2> stride;
  std::array<int, 2> padding;
};

/// x and out are [N, C, H, W] and channels-last. The padding counts as minus infinity.
bool max_pool(const TensorView& x, const TensorView& out, const PoolWindow& window, void* stream);
Source max_pool_source(DType dtype, int height, int width);

}  // namespace sateen::detail::cuda
