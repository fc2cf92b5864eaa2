// A sparse tensor in a safetensors file. docs/sparsity.md specifies the format.
#pragma once

#include <string>

#include "io/safetensors.h"
#include "sparse/portable.h"

namespace sateen::detail {

/// After a tensor's name, in the key of its metadata.
inline constexpr std::string_view kPatternSuffix = ".pattern";

/// The arrays refer to `tensor`.
void add_tensor(safetensors::Contents& contents, const std::string& name,
                const PortableTensor& tensor);
/// Removes its arrays, and checks them. Throws ValueError with the cause alone.
PortableTensor take_tensor(safetensors::Contents& contents, const std::string& name,
                           std::string_view pattern);

}  // namespace sateen::detail
