// A quantised tensor in a safetensors file. docs/quantization.md specifies the format.
#pragma once

#include <string>

#include "core/quantized.h"
#include "io/safetensors.h"

namespace sateen::detail {

/// After a tensor's name, in the key of its metadata.
inline constexpr std::string_view kQuantizedSuffix = ".quantized";

/// The arrays refer to `codes`.
void add_tensor(safetensors::Contents& contents, const std::string& name, const Codes& codes);
/// Removes its arrays, and checks them. Throws ValueError with the cause alone.
Codes take_codes(safetensors::Contents& contents, const std::string& name,
                 const std::string& settings);

}  // namespace sateen::detail
