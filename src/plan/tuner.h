// Checks and times a problem's candidates.
#pragma once

#include <optional>

#include "core/meter.h"
#include "plan/store_format.h"
#include "plan/warnings.h"

namespace sateen::detail {

/// The fastest candidate that computes the right result. Empty, with a warning, if that cannot be
/// found out. It writes to none of the problem's arrays.
std::optional<TuningEntry> tune(const Backend& backend, const Problem& problem, Meter& meter,
                                Warnings& warnings);

}  // namespace sateen::detail
