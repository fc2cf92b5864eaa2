// Files that several processes share.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace sateen::detail {

/// SATEEN_CACHE_DIR, else the user's cache folder; empty if the user has no home.
std::filesystem::path cache_directory();

/// The path in an environment variable; empty if that is not set.
std::filesystem::path path_from_environment(const char* name);

/// Empty if the file is missing or cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// The absolute path of the regular file that `path` leads to, which need not exist yet. Pass this
/// to replace_file, whose renaming would replace a link, a pipe or a device itself. Throws
/// std::system_error for anything but a file, and for a loop of links.
std::filesystem::path destination_of(const std::filesystem::path& path);

/// Writes beside `path`, then renames, so that readers see the old file or the whole new one.
/// Makes missing folders, and keeps an old file's permissions. Throws std::system_error and leaves
/// nothing behind on failure.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

/// The same for contents that come in parts. `contents` may throw.
using WriteBytes = std::function<void(std::string_view)>;
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const WriteBytes&)>& contents);

/// Removes what killed calls of replace_file left beside `path`. Every writer must hold its lock.
void remove_partial_files(const std::filesystem::path& path);

/// Differs once the file has been changed or replaced, and is all zeros while it is missing. Empty
/// if the last change is so recent that another could get the same time.
using FileStamp = std::optional<std::array<std::int64_t, 4>>;
FileStamp stamp_of(const std::filesystem::path& path);

/// The sole right to change a file, through `<path>.lock`. The system takes it back from a process
/// that dies. Makes missing folders. Throws std::system_error if it cannot be had in 10 seconds.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int file_;
};

}  // namespace sateen::detail
