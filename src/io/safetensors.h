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

std::string type_name(DType dtype);

struct Contents {
  std::map<std::string, std::string> metadata;
  std::map<std::string, Array> arrays;

  /// The array refers to `values`.
  template <class T>
  void add(const std::string& name, DType dtype, const Dims& shape, const std::vector<T>& values) {
    const auto* bytes = reinterpret_cast<const char*>(values.data());
    arrays[name] = {type_name(dtype), shape, {bytes, values.size() * sizeof(T)}};
  }

  /// Removes the array, so that any left over can be seen. Throws ValueError if there is none such.
  template <class T>
  std::vector<T> take(const std::string& name, DType dtype, const Dims& shape) {
    const std::string_view bytes = take_bytes(name, dtype, shape);
    std::vector<T> values(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(values.data()), bytes.size());
    return values;
  }
  std::string_view take_bytes(const std::string& name, DType dtype, const Dims& shape);
};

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
