// A file that is read in parts. It is not mapped, since a mapped file that shrinks kills its
// reader.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "sateen/error.h"

namespace sateen::detail {

/// A file does not hold what it should.
class DamagedFile : public ValueError {
 public:
  using ValueError::ValueError;
};

class OpenFile {
 public:
  /// Throws std::system_error, whose message begins with `operation`, unless it is a regular file.
  static std::shared_ptr<OpenFile> open(const std::filesystem::path& path,
                                        std::string_view operation);
  /// An empty one in the temporary folder, which has no name and ends when it is closed; or null.
  static std::shared_ptr<OpenFile> temporary();

  OpenFile(int descriptor, std::uint64_t size) : descriptor_(descriptor), size_(size) {}
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Returns whether all of it could be read.
  [[nodiscard]] bool read(std::uint64_t offset, std::span<std::byte> to) const;
  /// Returns where the bytes lie, unless they could not be written.
  std::optional<std::uint64_t> append(std::string_view bytes);

 private:
  int descriptor_;
  std::uint64_t size_;
};

}  // namespace sateen::detail
