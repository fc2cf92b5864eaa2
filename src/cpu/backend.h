// The CPU back end.
#pragma once

#include <string>

#include "core/backend.h"

namespace sateen::detail::cpu {

const Backend& backend();
const SparseBackend& sparse_backend();
const QuantizedBackend& quantized_backend();

/// The Highway target that the kernels run on.
std::string instruction_set();

}  // namespace sateen::detail::cpu
