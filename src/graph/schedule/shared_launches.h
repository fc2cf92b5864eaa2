// Small maps that follow each other and are independent run in one launch. Attention may take over
// those that feed it, such as a decoding step's rotary embedding and its appends to the caches.
#pragma once

#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

/// Sets each step's `joins_previous`, so it comes after every other rewrite.
void share_launches(Schedule& schedule);

}  // namespace sateen::detail::graph
