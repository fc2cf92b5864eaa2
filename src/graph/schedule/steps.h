// For the rewrites that join a schedule's steps to their neighbours.
#pragma once

#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

/// For each buffer, the steps that have a place in it, in order.
std::vector<std::vector<Step*>> users_of_buffers(Schedule& schedule);

/// On pretended addresses. Empty unless the step is a single problem.
std::optional<Problem> problem_of(const Step& step, Device device);

/// How many of a product's first places lie in x's buffer: x, and the stand-in for a resident
/// weight.
inline std::size_t places_of_x(const Step& step) { return step.weight ? 2 : 1; }

using Amendment = std::function<void(Problem&, std::span<const TensorView>)>;
/// Applies `change` to each draft of the step. It gets the views of `more`, which become places of
/// the step just before its result's.
void amend(Step& step, std::span<const Place> more, Amendment change);

}  // namespace sateen::detail::graph
