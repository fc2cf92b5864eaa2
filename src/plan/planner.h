// Chooses among a back end's candidates, and remembers the choice.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/backend.h"
#include "plan/devices.h"
#include "sateen/options.h"

namespace sateen::detail {

/// The candidate named `config`; if that is empty, the tuning store's choice or else the cost
/// model's. In a TuningScope the plan's run first tunes a problem that the store lacks.
/// A warm call builds no strings.
std::shared_ptr<const Plan> plan_for(std::string_view operation, const Problem& problem,
                                     const std::string& config);

/// Never tunes.
Explanation explain_plan(std::string_view operation, const Problem& problem,
                         const std::string& config);

}  // namespace sateen::detail
