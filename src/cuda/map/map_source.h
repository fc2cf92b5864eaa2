// Writes the Config of kernels/map/map_kernel.cuh, and its arguments in the same pass.
#pragma once

#include <vector>

#include "core/map.h"
#include "cuda/jit/kernel.h"

namespace sateen::detail::cuda {

/// The source says which strides are zero and which arrays are aligned. All sizes, strides and
/// numbers are arguments.
struct GeneratedMap {
  Source source;
  std::vector<std::byte> arguments;
  Launch launch;
  /// The neighbours that a thread takes.
  int width = 1;
};

GeneratedMap generate_map(const Gpu& gpu, const Map& map);

}  // namespace sateen::detail::cuda
