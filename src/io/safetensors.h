// The safetensors container: a length, a JSON header, then the arrays' bytes.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "sateen/tensor.h"

namespace sateen::detail::safetensors {

struct Array {
  /// "F32", "F16", "BF16" or "U8".
  std::string dtype;
  Dims shape;
  /// As many as the type and shape need.
  std::string_view bytes;
};

struct Contents {
  std::map<std::string, std::string> metadata;
  std::map<std::string, Array> arrays;
};

/// Throws ValueError if a name is not UTF-8.
std::string encode(const Contents& contents);

/// The arrays refer to `file`. Throws ValueError with the cause alone.
Contents decode(std::string_view file);

/// Reads a shape such as "[3, 4]", and throws as `decode` does.
Dims parse_shape(const std::string& text, const std::string& owner);

}  // namespace sateen::detail::safetensors
