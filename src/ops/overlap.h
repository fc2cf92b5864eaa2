// Whether strided views share memory. Interleaved views, such as two column ranges of one buffer,
// do not. A layout too tangled to settle quickly counts as overlapping.
#pragma once

#include "sateen/tensor.h"

namespace sateen::detail {

bool overlap(const TensorView& a, const TensorView& b);

/// Whether two of the view's elements have one address.
bool overlaps_itself(const TensorView& view);

}  // namespace sateen::detail
