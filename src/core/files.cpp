#include "core/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <random>
#include <system_error>
#include <thread>

#include "core/support.h"

namespace sateen::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view kPartialSuffix = ".partial";
constexpr int kMaxLinks = 40;  // As many as Linux follows.

bool write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

}  // namespace

fs::path path_from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path cache_directory() {
  if (auto chosen = path_from_environment("SATEEN_CACHE_DIR"); !chosen.empty()) return chosen;
  if (auto base = path_from_environment("XDG_CACHE_HOME"); !base.empty()) return base / "sateen";
  if (auto home = path_from_environment("HOME"); !home.empty()) return home / ".cache" / "sateen";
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

fs::path destination_of(const fs::path& path) {
  // weakly_canonical stops at a link whose target is missing.
  fs::path target = fs::weakly_canonical(fs::absolute(path));
  for (int links = 0; fs::is_symlink(target); ++links) {
    if (links == kMaxLinks) throw std::system_error(ELOOP, std::generic_category());
    target = fs::weakly_canonical(target.parent_path() / fs::read_symlink(target));
  }
  const bool folder = !target.has_filename() || fs::is_directory(target);
  if (folder || fs::is_other(target)) {
    throw std::system_error(folder ? EISDIR : ENOTSUP, std::generic_category());
  }
  return target;
}

void replace_file(const fs::path& path, std::string_view bytes) {
  replace_file(path, [bytes](const WriteBytes& write) { write(bytes); });
}

void replace_file(const fs::path& path, const std::function<void(const WriteBytes&)>& contents) {
  fs::create_directories(path.parent_path());
  // Random, because processes in different containers can have the same id.
  const std::string partial = concat(path.string(), ".", std::random_device{}(), kPartialSuffix);
  const int file = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  if (struct stat old{}; file >= 0 && stat(path.c_str(), &old) == 0) {
    fchmod(file, old.st_mode & 0777);
  }
  int error = file < 0 ? errno : 0;
  try {
    contents([&](std::string_view bytes) {
      if (error == 0 && !write_all(file, bytes)) error = errno;
    });
  } catch (...) {
    if (file >= 0) close(file);
    if (file >= 0) unlink(partial.c_str());
    throw;
  }
  if (error == 0 && fsync(file) != 0) error = errno;
  if (file >= 0 && close(file) != 0 && error == 0) error = errno;
  if (error == 0 && rename(partial.c_str(), path.c_str()) != 0) error = errno;
  if (error == 0) return;
  if (file >= 0) unlink(partial.c_str());
  throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
}

void remove_partial_files(const fs::path& path) {
  const std::string prefix = path.filename().string() + '.';
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(path.parent_path(), ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix) || !name.ends_with(kPartialSuffix)) continue;
    const std::size_t after_number = name.find_first_not_of("0123456789", prefix.size());
    if (after_number == name.size() - kPartialSuffix.size()) fs::remove(entry.path(), ignored);
  }
}

FileStamp stamp_of(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return FileStamp(std::in_place);
  std::error_code error;
  const auto written = fs::last_write_time(path, error);
  // The coarsest file systems count in steps of two seconds.
  if (error || std::chrono::abs(fs::file_time_type::clock::now() - written) < 2s) return {};
  return {{static_cast<std::int64_t>(status.st_ino), status.st_size, status.st_ctime,
           static_cast<std::int64_t>(written.time_since_epoch().count())}};
}

FileLock::FileLock(const fs::path& path) {
  fs::create_directories(path.parent_path());
  const std::string name = path.string() + ".lock";
  file_ = open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file_ < 0) throw std::system_error(errno, std::generic_category(), "cannot open " + name);
  // Polled, so that a holder that has been suspended does not stop everyone else for good.
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (flock(file_, LOCK_EX | LOCK_NB) != 0) {
    const int error = errno;
    if (error != EWOULDBLOCK || std::chrono::steady_clock::now() > deadline) {
      close(file_);
      throw std::system_error(error, std::generic_category(), "cannot lock " + name);
    }
    std::this_thread::sleep_for(1ms);
  }
}

FileLock::~FileLock() {
  flock(file_, LOCK_UN);  // Closing is not enough if the process has forked meanwhile.
  close(file_);
}

}  // namespace sateen::detail
