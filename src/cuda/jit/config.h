// What every generated kernel is told at compile time, and how it is launched.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/backend.h"
#include "cuda/jit/kernel.h"
#include "cuda/kernels/common/ports.h"

namespace sateen::detail::cuda {

/// Integer members of a kernel's Config. None may depend on the token count.
using Settings = std::vector<std::pair<std::string_view, int>>;

struct KernelConfig {
  /// The device code is kernels/<folder>/<kernel>_kernel.cuh, which defines <Kernel>Kernel<Config>.
  std::string_view folder = "product";
  /// What precedes and follows the colon in the candidate's name.
  std::string_view family;
  std::string variant;
  /// If empty, it is the family.
  std::string_view kernel;
  Settings settings;

  std::vector<kernels::Port> ports;
  /// Whether a warpgroup writes a transposed output together.
  bool group_stores = false;
  /// Of one part of the product.
  int warp_columns = 0;
  bool wide_indices = false;

  Launch launch;
  /// With 0 the compiler chooses, and spares registers; with 1 it takes all that it can use.
  int blocks_per_multiprocessor = 1;
  /// Set for a kernel that serves any block up to this size.
  int most_threads = 0;

  /// See Candidate.
  double microseconds = 0;
  bool reserve = false;

  /// Still without its plan.
  [[nodiscard]] Candidate candidate() const {
    return {std::string(family) + ':' + variant, microseconds, nullptr, reserve};
  }
};

}  // namespace sateen::detail::cuda
