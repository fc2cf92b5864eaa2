// A map as a generated kernel.
#pragma once

#include "core/executor.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

std::unique_ptr<MapPlan> plan_map(const Gpu& gpu, const Map& map);

}  // namespace sateen::detail::cuda
