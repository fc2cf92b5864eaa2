// Loading and launching a compiled kernel.
#pragma once

#include <array>
#include <string>

#include "cuda/gpu.h"

namespace sateen::detail::cuda {

struct Launch {
  std::array<unsigned, 3> grid = {1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;
  /// Blocks in a cluster, along the grid's first axis.
  int cluster = 1;
};

/// The entry point of a kernel's source, and the source.
struct Source {
  std::string name;
  std::string text;
};

class Kernel {
 public:
  /// Compiles and loads each source once for each GPU; threads may load different ones at once.
  /// The GPU's context must be current.
  static const Kernel& load(const Gpu& gpu, const Source& source);

  /// The kernel may start before its predecessor on the stream has ended: see wait_for_predecessor.
  void launch(const Launch& launch, void** arguments, void* stream) const;

 private:
  void* function_ = nullptr;
  bool dependent_ = false;
};

}  // namespace sateen::detail::cuda
