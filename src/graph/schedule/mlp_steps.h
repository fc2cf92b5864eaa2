// Makes one step of two sparse linear layers, where the first feeds only the second and the device
// runs them faster that way. The hidden layer then has no memory.
#pragma once

#include "core/backend.h"
#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

void fuse_mlps(Schedule& schedule, const Backend& backend);

}  // namespace sateen::detail::graph
