// Patterns as text: "2:4" and "V:2:M".
#pragma once

#include <string>
#include <string_view>

#include "core/sparse.h"

namespace sateen::detail {

/// Throws ValueError, whose message begins with `operation`.
Pattern parse_pattern(std::string_view operation, std::string_view text);

std::string pattern_name(Pattern pattern);

}  // namespace sateen::detail
