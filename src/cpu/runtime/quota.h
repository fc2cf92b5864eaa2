// The processor time that a container allows.
#pragma once

#include <filesystem>
#include <optional>

namespace sateen::detail::cpu {

/// The cores' worth of time, rounded up, that the tightest of the process's control groups grants.
/// `root` is that of the file system.
std::optional<int> core_quota(const std::filesystem::path& root = "/");

}  // namespace sateen::detail::cpu
