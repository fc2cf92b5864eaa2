// Writes a generated kernel's run-time arguments: `Arguments` of kernels/common/arguments.cuh.
//
// A family's job is one struct that the host and the kernel both include. Only the number of batch
// axes, ports and scalars varies, and each kernel asserts that its size is the one computed here.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <span>
#include <vector>

#include "core/problem.h"
#include "cuda/jit/config.h"
#include "cuda/runtime/tensor_map.h"

namespace sateen::detail::cuda {

/// How a kernel is told of one of its kind's own arrays.
struct InputView {
  /// Null for one that is absent.
  const Matrix* matrix = nullptr;
  /// Its batch strides are then steps of a tensor map's last axis.
  bool by_tma = false;
};

struct JobType {
  template <class Job>
  static constexpr JobType of() {
    static_assert(sizeof(Job) % 8 == 0);
    return {Job::kName, sizeof(Job),
            sizeof(typename Job::template Inputs<InputView>) / sizeof(InputView)};
  }

  [[nodiscard]] std::size_t argument_bytes(const ProblemBase& problem) const;

  const char* name;
  std::size_t bytes;
  std::size_t inputs;
};

/// `maps` are those of the inputs; the outputs' follow them in the kernel's `Maps`. `more` is
/// the members of a job that is derived from the given one.
void launch_bytes(const Kernel& kernel, const KernelConfig& config, const ProblemBase& problem,
                  std::span<const std::byte> job, std::span<const std::byte> more,
                  std::span<const InputView> inputs, std::span<const TensorMap> maps, void* stream);

template <class Job>
void launch_job(const Kernel& kernel, const KernelConfig& config, const ProblemBase& problem,
                Job job, const typename Job::template Inputs<InputView>& inputs,
                std::span<const TensorMap> maps, void* stream,
                std::span<const std::byte> more = {}) {
  job.backwards = problem.backwards ? 1 : 0;
  launch_bytes(kernel, config, problem, std::as_bytes(std::span(&job, 1)), more,
               std::bit_cast<std::array<InputView, JobType::of<Job>().inputs>>(inputs), maps,
               stream);
}

}  // namespace sateen::detail::cuda
