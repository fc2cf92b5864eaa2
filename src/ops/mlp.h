// Two linear layers as one problem. Only the engine asks for that, where Backend::fuses allows.
#pragma once

#include <optional>

#include "ops/call.h"

namespace sateen::detail {

/// Empty unless both are single products, and the second's x is exactly the first's one result.
/// That array is then neither written nor read. The second's values follow the first's.
std::optional<Draft> draft_mlp(Draft first, Draft second);

}  // namespace sateen::detail
