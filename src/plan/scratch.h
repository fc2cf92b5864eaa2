// Stand-ins for a problem's arrays, so that trial runs leave the caller's alone.
#pragma once

#include <vector>

#include "core/meter.h"

namespace sateen::detail {

/// The problem with outputs in the meter's memory, ordered and aligned as the caller's. Wide gaps
/// are closed, so it needs plans of its own. The inputs, which are only read, are the caller's.
Problem with_scratch_outputs(Problem problem, Meter& meter);

/// `count` calls of the problem. As far as memory allows, they take turns with enough copies of a
/// product's b that none finds it in the meter's cache.
std::vector<Problem> rotating_calls(const Problem& problem, int count, Meter& meter);

}  // namespace sateen::detail
