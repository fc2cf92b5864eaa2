#include "sparse/file.h"

#include <array>
#include <cerrno>
#include <system_error>
#include <vector>

#include "core/files.h"
#include "core/support.h"
#include "sparse/pattern.h"

namespace sateen::detail {
namespace {

using safetensors::Array;
using safetensors::Contents;

constexpr const char* kFormatKey = "sateen.format";
constexpr const char* kFormat = "1";
/// In the order of DType.
constexpr std::array<std::string_view, 3> kValueTypes = {"F32", "F16", "BF16"};

template <class Byte>
Array to_array(std::string_view dtype, const Dims& shape, const std::vector<Byte>& bytes) {
  return {std::string(dtype), shape, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
}

/// Removes the array from `contents`, so that any left over can be seen.
template <class Byte>
std::vector<Byte> take(Contents& contents, const std::string& name, std::string_view dtype,
                       const Dims& shape) {
  const auto entry = contents.arrays.extract(name);
  if (entry.empty() || entry.mapped().dtype != dtype || entry.mapped().shape != shape) {
    throw ValueError(concat("it needs an array \"", name, "\" of ", dtype, " with shape ", shape));
  }
  const auto* first = reinterpret_cast<const Byte*>(entry.mapped().bytes.data());
  return {first, first + entry.mapped().bytes.size()};
}

DType type_of_values(const Contents& contents, const std::string& name) {
  const auto found = contents.arrays.find(name);
  for (std::size_t i = 0; i < kValueTypes.size() && found != contents.arrays.end(); ++i) {
    if (found->second.dtype == kValueTypes[i]) return static_cast<DType>(i);
  }
  throw ValueError(concat("it needs an array \"", name, "\" of F32, F16 or BF16"));
}

PortableTensors take_tensors(Contents contents) {
  const auto format = contents.metadata.find(kFormatKey);
  if (format == contents.metadata.end()) throw ValueError("it was not written by Sateen's save");
  if (format->second != kFormat) {
    throw ValueError(
        concat("it has format ", format->second, ", and this version of Sateen reads ", kFormat));
  }
  PortableTensors tensors;
  for (const auto& [key, value] : contents.metadata) {
    if (!key.ends_with(kPatternSuffix)) continue;
    const std::string name = key.substr(0, key.size() - kPatternSuffix.size());
    tensors[name] = take_tensor(contents, name, value);
  }
  if (!contents.arrays.empty()) {
    throw ValueError(
        concat("the array \"", contents.arrays.begin()->first, "\" belongs to no sparse tensor"));
  }
  return tensors;
}

std::string encode_tensors(const PortableTensors& tensors) {
  Contents contents{.metadata = {{kFormatKey, kFormat}}, .arrays = {}};
  for (const auto& [name, tensor] : tensors) add_tensor(contents, name, tensor);
  return safetensors::encode(contents);
}

}  // namespace

void add_tensor(Contents& contents, const std::string& name, const PortableTensor& tensor) {
  const auto& [dtype, form, values, positions, columns] = tensor.matrix;
  contents.metadata[concat(name, kPatternSuffix)] = pattern_name(form.pattern);
  contents.metadata[name + ".shape"] = to_string(tensor.shape);
  contents.arrays[name + ".values"] =
      to_array(kValueTypes[static_cast<int>(dtype)], values_shape(form), values);
  contents.arrays[name + ".positions"] = to_array("U8", positions_shape(form), positions);
  if (form.pattern.gathers()) {
    contents.arrays[name + ".columns"] = to_array("U8", columns_shape(form), columns);
  }
}

PortableTensor take_tensor(Contents& contents, const std::string& name, std::string_view pattern) {
  const auto shape_text = contents.metadata.find(name + ".shape");
  if (shape_text == contents.metadata.end()) throw ValueError(concat('"', name, "\" has no shape"));
  const Dims shape = safetensors::parse_shape(shape_text->second, name);
  if (shape.empty()) throw ValueError(concat('"', name, "\" has no axes"));

  Portable matrix;
  matrix.dtype = type_of_values(contents, name + ".values");
  matrix.form = {parse_pattern(concat('"', name, '"'), pattern), rows_of(shape), shape.back()};
  const SparseForm& form = matrix.form;
  matrix.values = take<std::byte>(contents, name + ".values",
                                  kValueTypes[static_cast<int>(matrix.dtype)], values_shape(form));
  matrix.positions = take<std::uint8_t>(contents, name + ".positions", "U8", positions_shape(form));
  if (form.pattern.gathers()) {
    matrix.columns = take<std::uint8_t>(contents, name + ".columns", "U8", columns_shape(form));
  }
  if (const std::string fault = find_fault(matrix); !fault.empty()) {
    throw ValueError(concat("in \"", name, "\", ", fault));
  }
  return {shape, std::move(matrix)};
}

void write_tensors(const std::filesystem::path& path, const PortableTensors& tensors) {
  try {
    replace_file(destination_of(path), encode_tensors(tensors));
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "save: cannot write " + path.string());
  }
}

PortableTensors read_tensors(const std::filesystem::path& path) {
  const std::optional<std::string> bytes = read_file(path);
  if (!bytes) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "load: cannot read " + path.string());
  }
  try {
    return take_tensors(safetensors::decode(*bytes));
  } catch (const ValueError& fault) {
    throw ValueError(concat("load: ", path.string(), " cannot be used: ", fault.what(),
                            "; restore the file, or save the tensors again with this version"));
  }
}

}  // namespace sateen::detail
