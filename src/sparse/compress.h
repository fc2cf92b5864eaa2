// Exact compression of an array that has been pruned already.
#pragma once

#include <string_view>

#include "core/sparse.h"

namespace sateen::detail {

/// `dense` is a checked view of host memory. Where a block has fewer non-zeros than the pattern
/// keeps, its first zeros are kept too. Throws ValueError naming a block that has more.
Portable compress(std::string_view operation, const TensorView& dense, Pattern pattern);

}  // namespace sateen::detail
