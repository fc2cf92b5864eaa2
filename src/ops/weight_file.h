// The file of `save` and `load`. docs/sparsity.md and docs/quantization.md specify the format.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>

#include "core/quantized.h"
#include "sparse/portable.h"

namespace sateen::detail {

using PortableTensors = std::map<std::string, std::variant<PortableTensor, Codes>>;

void write_tensors(const std::filesystem::path& path, const PortableTensors& tensors);

/// Checks every size, offset and index.
PortableTensors read_tensors(const std::filesystem::path& path);

}  // namespace sateen::detail
