// Has the products that read a norm of a few tokens compute it themselves, where that is faster.
#pragma once

#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

void absorb_norms(Schedule& schedule);

}  // namespace sateen::detail::graph
