// Maps as generated kernels.
#pragma once

#include <span>

#include "core/executor.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

std::unique_ptr<MapPlan> plan_maps(const Gpu& gpu, std::span<const Map> maps);

}  // namespace sateen::detail::cuda
