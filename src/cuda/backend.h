// The NVIDIA GPU back end. Nothing of CUDA is loaded until it is first used.
#pragma once

#include "core/backend.h"
#include "sateen/runtime.h"

namespace sateen::detail::cuda {

const Backend& backend();

const SparseBackend& sparse_backend();
const QuantizedBackend& quantized_backend();

/// Fills in the GPUs, driver, compiler and kernel cache.
void describe(SystemInfo& info);

}  // namespace sateen::detail::cuda
