// The generated part of a product kernel: its Config and the epilogue expression. It is made of
// numbers and of names from our own tables; no text from a caller or a file reaches it.
#pragma once

#include "cuda/product/schedule.h"

namespace sateen::detail::cuda {

Source product_source(const Schedule& schedule, const Problem& problem);

}  // namespace sateen::detail::cuda
