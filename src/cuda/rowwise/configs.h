// The kernels of norms and pooling, fitted to a problem.
#pragma once

#include <vector>

#include "cuda/jit/config.h"

namespace sateen::detail::cuda {

/// Never empty. They throw ValueError for a problem too large to launch.
std::vector<KernelConfig> rowwise_configs(const Gpu& gpu, const Normalization& problem);
std::vector<KernelConfig> rowwise_configs(const Gpu& gpu, const Pooling& problem);

Source rowwise_source(const KernelConfig& config, const Normalization& problem);
Source rowwise_source(const KernelConfig& config, const Pooling& problem);

}  // namespace sateen::detail::cuda
