// Loading and launching a compiled kernel.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "cuda/runtime/gpu.h"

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

/// A kernel that passes one argument of type `job` to `function<parameters>` in `header`.
Source job_source(std::string_view function, std::string_view header, std::string_view job,
                  int threads, std::string_view parameters);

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

/// A plan's kernel, loaded by the first thread that needs it.
class LazyKernel {
 public:
  /// `source()` gives the Source. The GPU's context must be current.
  template <class MakeSource>
  const Kernel& get(const Gpu& gpu, MakeSource source) const {
    if (kernel_ == nullptr) kernel_ = &Kernel::load(gpu, source());
    return *kernel_;
  }

 private:
  mutable std::atomic<const Kernel*> kernel_ = nullptr;
};

/// The kernel of kSource(keys...), found without building its source again.
template <auto kSource, class... Keys>
const Kernel& load_once(const Gpu& gpu, Keys... keys) {
  thread_local std::map<std::tuple<int, Keys...>, const Kernel*> loaded;
  const Kernel*& kernel = loaded[{gpu.index, keys...}];
  if (kernel == nullptr) kernel = &Kernel::load(gpu, kSource(keys...));
  return *kernel;
}

}  // namespace sateen::detail::cuda
