// Shares a map's tiles among the threads.
#pragma once

#include "core/executor.h"

namespace sateen::detail::cpu {

std::unique_ptr<MapPlan> plan_map(Map map);

}  // namespace sateen::detail::cpu
