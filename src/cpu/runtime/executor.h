// Runs an engine's steps on the CPU, in one parallel region.
#pragma once

#include "core/executor.h"

namespace sateen::detail::cpu {

std::unique_ptr<Executor> open_executor();

}  // namespace sateen::detail::cpu
