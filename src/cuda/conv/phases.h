// A convolution of a dilated input, such as a transposed one, as one plain convolution.
//
// Results that are as far apart as x's elements are of one phase, and meet x with the same taps. If
// the result is extended by up to a period at each end, all phases also read the same patches. So
// the filters of all can be the columns of one product, whose epilogue puts each in its place.
#pragma once

#include "core/problem.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

/// Whether every phase has as many taps, the one output is of 16 bits and channels-last, and no
/// operand tells the pixels apart.
bool can_join_phases(const Gpu& gpu, const Product& problem);

/// Its filter is yet to be replaced by a copy in FilterLayout::phases. Its output has the strides
/// of a contiguous one, and the true ones are in `conv->phases`.
Product with_joined_phases(Product problem);

}  // namespace sateen::detail::cuda
