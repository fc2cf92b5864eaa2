// Chooses among a back end's candidates, and remembers the choice.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/backend.h"
#include "sateen/options.h"

namespace sateen::detail {

const Backend& backend_for(Device device);

/// The candidate named `config`, or the best if that is empty. A warm call builds no strings.
std::shared_ptr<const Plan> plan_for(std::string_view operation, const Problem& problem,
                                     const std::string& config);

Explanation explain_plan(std::string_view operation, const Problem& problem,
                         const std::string& config);

}  // namespace sateen::detail
