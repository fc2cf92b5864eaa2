// Whether strided views share memory. Interleaved views, such as two column ranges of one buffer,
// do not. A layout too tangled to settle quickly counts as overlapping.
#pragma once

#include "sateen/tensor.h"

namespace sateen::detail {

/// The addresses of the first and last bytes of a view that is not empty.
struct Span {
  explicit Span(const TensorView& view);

  std::int64_t first;
  std::int64_t last;
};

bool overlap(const TensorView& a, const TensorView& b);

/// Whether two of the view's elements have one address.
bool overlaps_itself(const TensorView& view);

}  // namespace sateen::detail
