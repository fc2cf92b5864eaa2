// The host's side of kernels/arguments.cuh.
#pragma once

#include "cuda/product/schedule.h"

namespace sateen::detail::cuda {

/// Launches the schedule's kernel on a problem that is already swapped and laid out for it.
void launch_product(const Kernel& kernel, const Schedule& schedule, const Product& problem,
                    void* stream);

}  // namespace sateen::detail::cuda
