// A weight that serves as a packed one where it lies.
#pragma once

#include <optional>

#include "sateen/weight.h"

namespace sateen::detail {

/// Empty unless the weight is laid out as `pack` would lay it out. Its memory must outlive the
/// result, and a GPU's kernel may read it before the kernel ahead of it on the stream has ended.
std::optional<PackedWeight> borrow(const TensorView& weight);

}  // namespace sateen::detail
