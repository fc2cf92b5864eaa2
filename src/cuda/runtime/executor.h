// Runs an engine's steps on a GPU, as one CUDA graph.
#pragma once

#include "core/executor.h"

namespace sateen::detail::cuda {

std::unique_ptr<Executor> open_executor(int gpu_index);

}  // namespace sateen::detail::cuda
