// The safetensors container: a length, a JSON header, then the arrays' bytes.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/open_file.h"
#include "sateen/tensor.h"

namespace sateen::detail::safetensors {

struct Array {
  /// Such as "F32".
  std::string dtype;
  Dims shape;
  /// As many as the type and shape need.
  std::string_view bytes;
};

struct Contents {
  std::map<std::string, std::string> metadata;
  std::map<std::string, Array> arrays;
};

std::string type_name(DType dtype);

/// A file is its header, and then the bytes of the arrays in this order.
struct Layout {
  std::string header;
  std::vector<std::string> order;
};

/// It reads no array's bytes. Throws ValueError if a name is not UTF-8.
Layout lay_out(const Contents& contents);
std::string encode(const Contents& contents);

/// The arrays refer to `file`. Throws ValueError with the cause alone.
Contents decode(std::string_view file);

struct Header {
  struct Entry {
    DType dtype;
    Dims shape;
    /// From the start of the file.
    std::uint64_t offset;
  };
  std::map<std::string, std::string> metadata;
  std::map<std::string, Entry> arrays;
};

/// Checks it against the file's size, and throws as `decode` does.
Header read_header(const OpenFile& file, std::uint64_t most_bytes);

/// Reads a shape such as "[3, 4]", and throws as `decode` does.
Dims parse_shape(const std::string& text, const std::string& owner);

}  // namespace sateen::detail::safetensors
