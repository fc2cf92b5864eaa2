// A GPU as the tuner sees it.
#pragma once

#include <memory>

#include "core/meter.h"

namespace sateen::detail::cuda {

/// Waits for the context's stream. Null if that is being captured, when nothing can be timed.
std::unique_ptr<Meter> open_meter(int gpu_index, const Context& context);

}  // namespace sateen::detail::cuda
