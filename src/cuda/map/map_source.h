// Writes the Config of kernels/map/map_kernel.cuh, and its arguments in the same pass.
#pragma once

#include <span>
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
  /// The neighbours that a thread of the first map takes.
  int width = 1;
};

/// Each map has its own blocks of one kernel, or of more if the arguments would not fit in one.
std::vector<GeneratedMap> generate_maps(const Gpu& gpu, std::span<const Map> maps);

}  // namespace sateen::detail::cuda
