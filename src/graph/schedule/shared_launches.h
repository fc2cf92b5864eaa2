// Small maps that follow each other and are independent run in one launch, as do the rotary
// embedding of a decoding step's queries and the appends of its keys and values.
#pragma once

#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

/// Sets each step's `joins_previous`, so it comes after every other rewrite.
void share_launches(Schedule& schedule);

}  // namespace sateen::detail::graph
