// Trouble that does not stop a call.
#pragma once

#include <string>
#include <vector>

namespace sateen::detail {

/// Gathered first and issued last, because the handler may throw or call the library.
using Warnings = std::vector<std::string>;

/// The thread must hold none of the library's locks.
void issue(const Warnings& warnings);

}  // namespace sateen::detail
