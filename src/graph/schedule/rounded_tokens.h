// Has each layer round its result for the quantised products that read it, where its device can.
#pragma once

#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

void round_tokens_where_written(Schedule& schedule);

}  // namespace sateen::detail::graph
