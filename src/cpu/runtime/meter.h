// The CPU as the tuner sees it.
#pragma once

#include <memory>
#include <string>

#include "core/meter.h"

namespace sateen::detail::cpu {

std::unique_ptr<Meter> open_meter();

/// The processor's model and the instruction set in use: "AMD EPYC 7R13 Processor (AVX2)".
std::string processor_name();

}  // namespace sateen::detail::cpu
