// The generated part of a kernel: its Config and the epilogue expression. It is made of numbers and
// of names from our own tables; no text from a caller or a file reaches it.
#pragma once

#include "cuda/jit/arguments.h"
#include "cuda/jit/config.h"

namespace sateen::detail::cuda {

/// `input` is the type of the kind's own arrays; `more` joins the configuration's settings.
Source kernel_source(const KernelConfig& config, const ProblemBase& problem, JobType job,
                     DType input, const Settings& more = {});

}  // namespace sateen::detail::cuda
