#include "ops/weight_file.h"

#include <cerrno>
#include <system_error>

#include "core/files.h"
#include "ops/checks.h"
#include "ops/quantized_tensor.h"
#include "ops/sparse_array.h"
#include "quant/file.h"
#include "sparse/file.h"

namespace sateen {
namespace detail {
namespace {

constexpr const char* kFormatKey = "sateen.format";
constexpr const char* kSparseFormat = "1";
/// Only a file that needs it has this one, so earlier releases read all the others.
constexpr const char* kQuantizedFormat = "1.1";

PortableTensors take_tensors(safetensors::Contents contents) {
  const auto format = contents.metadata.find(kFormatKey);
  if (format == contents.metadata.end())
    throw ValueError("it was not written by Sateen's save (an engine file is for Engine.load)");
  if (format->second != kSparseFormat && format->second != kQuantizedFormat) {
    throw ValueError(concat("it has format ", format->second, ", and this version of Sateen reads ",
                            kSparseFormat, " and ", kQuantizedFormat));
  }
  PortableTensors tensors;
  for (const auto& [key, value] : contents.metadata) {
    const std::string name = key.substr(0, key.rfind('.'));
    const bool sparse = key.ends_with(kPatternSuffix);
    if (!sparse && !(format->second == kQuantizedFormat && key.ends_with(kQuantizedSuffix)))
      continue;
    if (tensors.contains(name)) throw ValueError(concat('"', name, "\" is described twice"));
    if (sparse) tensors[name] = take_tensor(contents, name, value);
    if (!sparse) tensors[name] = take_codes(contents, name, value);
  }
  if (!contents.arrays.empty()) {
    throw ValueError(concat("the array \"", contents.arrays.begin()->first,
                            "\" belongs to no sparse tensor and to no quantised one"));
  }
  return tensors;
}

std::string encode_tensors(const PortableTensors& tensors) {
  safetensors::Contents contents{.metadata = {{kFormatKey, kSparseFormat}}, .arrays = {}};
  for (const auto& entry : tensors) {
    std::visit([&](const auto& tensor) { add_tensor(contents, entry.first, tensor); },
               entry.second);
    if (std::holds_alternative<Codes>(entry.second))
      contents.metadata[kFormatKey] = kQuantizedFormat;
  }
  return safetensors::encode(contents);
}

}  // namespace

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

}  // namespace detail

void save_tensors(const std::filesystem::path& path,
                  const std::map<std::string, CompressedTensor>& tensors, const Context& context) {
  detail::PortableTensors portable;
  for (const auto& entry : tensors) {
    std::visit(
        [&](const auto& tensor) { portable[entry.first] = detail::read_back(tensor, context); },
        entry.second);
  }
  detail::write_tensors(path, portable);
}

std::map<std::string, CompressedTensor> load_tensors(const std::filesystem::path& path,
                                                     Device device, const Context& context) {
  std::map<std::string, CompressedTensor> tensors;
  for (const auto& entry : detail::read_tensors(path)) {
    std::visit(
        [&](const auto& portable) {
          tensors.emplace(entry.first, detail::lay_out(portable, device, context));
        },
        entry.second);
  }
  return tensors;
}

void save(const std::filesystem::path& path, const std::map<std::string, SparseTensor>& tensors,
          const Context& context) {
  save_tensors(path, {tensors.begin(), tensors.end()}, context);
}

std::map<std::string, SparseTensor> load(const std::filesystem::path& path, Device device,
                                         const Context& context) {
  std::map<std::string, SparseTensor> tensors;
  for (const auto& [name, tensor] : load_tensors(path, device, context)) {
    if (!std::holds_alternative<SparseTensor>(tensor)) {
      detail::refuse("load", '"', name, "\" in ", path.string(),
                     " is quantised; read the file with load_tensors");
    }
    tensors.emplace(name, std::get<SparseTensor>(tensor));
  }
  return tensors;
}

}  // namespace sateen
