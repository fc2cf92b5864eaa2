// Files that several processes share.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace sateen::detail {

/// SATEEN_CACHE_DIR, else the user's cache folder; empty if the user has no home.
std::filesystem::path cache_directory();

/// Empty if the file is missing or cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Writes beside `path`, then renames, so that readers see the old file or the whole new one.
/// Makes missing folders. Throws std::system_error and leaves nothing behind on failure.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace sateen::detail
