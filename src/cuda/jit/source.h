// The generated part of a kernel: its Config and the epilogue expression. It is made of numbers and
// of names from our own tables; no text from a caller or a file reaches it.
#pragma once

#include "cuda/jit/arguments.h"
#include "cuda/jit/config.h"

namespace sateen::detail::cuda {

/// The members of a Config that describe a program: its counts, its ports and `apply`.
std::string epilogue_members(std::span<const kernels::Port> ports, const ProblemBase& problem);

/// `input` is the type of the kind's own arrays; `more` joins the configuration's settings, and
/// `members` its Config.
Source kernel_source(const KernelConfig& config, const ProblemBase& problem, JobType job,
                     DType input, const Settings& more = {}, std::string_view members = {});

}  // namespace sateen::detail::cuda
