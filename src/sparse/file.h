// Sparse tensors in a safetensors file. docs/sparsity.md specifies the format.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "sparse/portable.h"

namespace sateen::detail {

using PortableTensors = std::map<std::string, PortableTensor>;

void write_tensors(const std::filesystem::path& path, const PortableTensors& tensors);

/// Checks every size, offset and index.
PortableTensors read_tensors(const std::filesystem::path& path);

}  // namespace sateen::detail
