// The Hopper kernel with a quantised weight as its rows.
#pragma once

#include "cuda/kernels/product/wgmma_kernel.cuh"
#include "cuda/kernels/quant/byte_stage.cuh"
#include "cuda/kernels/quant/decoding_stage.cuh"

namespace sateen::kernels {

template <class Config>
using WgmmaCodesKernel =
    WgmmaKernel<Config, typename Choose<Config::kInMatrices, ByteStage<Config, kTileRowsOf<Config>>,
                                        DecodingStage<Config, kTileRowsOf<Config>>>::Result>;

}  // namespace sateen::kernels
