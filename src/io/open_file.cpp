#include "io/open_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/support.h"

namespace sateen::detail {
namespace {

/// `move` is pread or pwrite.
bool move_all(auto move, int file, auto* data, std::size_t bytes, std::uint64_t offset) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t moved = move(file, data + done, bytes - done, static_cast<off_t>(offset + done));
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    if (moved > 0) done += moved;
  }
  return true;
}

}  // namespace

std::shared_ptr<OpenFile> OpenFile::open(const std::filesystem::path& path,
                                         std::string_view operation) {
  // Without O_NONBLOCK, a named pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status {};
  const bool opened = descriptor >= 0 && fstat(descriptor, &status) == 0;
  const int error = !opened ? errno : S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
  auto file = std::make_shared<OpenFile>(descriptor, status.st_size);
  if (opened && S_ISREG(status.st_mode)) return file;
  throw std::system_error(error, std::generic_category(),
                          concat(operation, ": cannot read ", path.string()));
}

std::shared_ptr<OpenFile> OpenFile::temporary() {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "sateen-XXXXXX";
  const int descriptor = error ? -1 : mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  unlink(name.c_str());
  return std::make_shared<OpenFile>(descriptor, 0);
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool OpenFile::read(std::uint64_t offset, std::span<std::byte> to) const {
  return move_all(pread, descriptor_, to.data(), to.size(), offset);
}

std::optional<std::uint64_t> OpenFile::append(std::string_view bytes) {
  if (!move_all(pwrite, descriptor_, bytes.data(), bytes.size(), size_)) return std::nullopt;
  size_ += bytes.size();
  return size_ - bytes.size();
}

}  // namespace sateen::detail
