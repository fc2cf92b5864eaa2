// Streams, events and graphs that free themselves. The GPU's context must be current.
#pragma once

#include <functional>
#include <memory>

#include "cuda/runtime/driver.h"

namespace sateen::detail::cuda {

using Handle = std::unique_ptr<void, Status (*)(void*)>;

/// It does not wait for the default stream.
Handle create_stream();
Handle create_event(bool timed);

/// What `work` queues on the stream, as a graph that is ready to launch.
Handle capture(void* stream, const std::function<void()>& work);

bool is_capturing(void* stream);

/// Between two launches' events. With `warm`, another launch precedes it: on an idle GPU the time
/// would include the host's launch, which rivals short kernels.
double graph_microseconds(void* graph, void* stream, bool warm);

}  // namespace sateen::detail::cuda
