// A packed filter: a plain copy, and the others that calls have needed.
#pragma once

#include "cuda/conv/filter.h"

namespace sateen::detail::cuda {

/// Sets `filter` and `layouts`.
void pack_filter(const Gpu& gpu, Packed& packed, const TensorView& weight, const Context& context);

/// The copy of a packed filter, which is made now if this is its first use. It may be read before
/// the predecessor has ended. Null if the call must make its own: if there is none yet and a graph
/// is being captured, or if there is no memory to keep it.
std::byte* kept_copy(const Gpu& gpu, const Product& problem, const FilterCopy& copy, void* stream);

}  // namespace sateen::detail::cuda
