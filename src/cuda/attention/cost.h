// The cost model of the attention kernels.
#pragma once

#include "cuda/attention/schedule.h"

namespace sateen::detail::cuda {

double estimate_microseconds(const Gpu& gpu, const Attention& problem,
                             const AttentionSchedule& schedule);

}  // namespace sateen::detail::cuda
