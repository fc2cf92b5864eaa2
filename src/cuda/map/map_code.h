// Writes the Config of kernels/map/map_kernel.cuh, and its arguments in the same pass.
#pragma once

#include <vector>

#include "core/map.h"
#include "cuda/jit/kernel.h"

namespace sateen::detail::cuda {

/// A map's part of a kernel. The code says which strides are zero and which arrays are aligned. All
/// sizes, strides and numbers are arguments.
struct MapCode {
  /// The members of its Config.
  std::string config;
  /// A multiple of 8 bytes.
  std::vector<std::byte> arguments;
  Launch launch;
  /// The most that any launch of this code has in a block.
  int most_threads = 0;
  /// The output has so many places, each of `width` neighbours.
  std::int64_t places = 0;
  int width = 1;
};

MapCode map_code(const Gpu& gpu, const Map& map);

}  // namespace sateen::detail::cuda
