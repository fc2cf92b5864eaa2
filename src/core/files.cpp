#include "core/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <random>
#include <system_error>

#include "core/support.h"

namespace sateen::detail {
namespace {

namespace fs = std::filesystem;

fs::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return fsync(file) == 0;
}

}  // namespace

fs::path cache_directory() {
  if (auto chosen = from_environment("SATEEN_CACHE_DIR"); !chosen.empty()) return chosen;
  if (auto base = from_environment("XDG_CACHE_HOME"); !base.empty()) return base / "sateen";
  if (auto home = from_environment("HOME"); !home.empty()) return home / ".cache" / "sateen";
  return {};
}

std::optional<std::string> read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    bytes.append(block.data(), file.gcount());
  }
  if (!file.eof() || file.bad()) return std::nullopt;
  return bytes;
}

void replace_file(const fs::path& path, std::string_view bytes) {
  fs::create_directories(path.parent_path());
  // Random, because processes in different containers can have the same id.
  const std::string partial = concat(path.string(), ".", std::random_device{}(), ".partial");
  const int file = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  int error = file < 0 || !write_all(file, bytes) ? errno : 0;
  if (file >= 0 && close(file) != 0 && error == 0) error = errno;
  if (error == 0 && rename(partial.c_str(), path.c_str()) != 0) error = errno;
  if (error == 0) return;
  if (file >= 0) unlink(partial.c_str());
  throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
}

}  // namespace sateen::detail
