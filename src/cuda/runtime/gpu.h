// A GPU's properties, and its context.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace sateen::detail::cuda {

/// Earlier versions lack the sparse wgmma, and 12.0 also the stores within a cluster.
inline constexpr int kFirstCompilerForHopper = 12020;

/// Plain data, so that kernels can be planned and compiled for a card that is not there.
struct Gpu {
  int index = 0;
  std::string name;
  /// 90 for compute capability 9.0.
  int architecture = 0;
  int multiprocessors = 0;
  /// The most shared memory that one block may ask for.
  int shared_bytes = 0;
  std::size_t memory_bytes = 0;
  /// That of the NVRTC which compiles for it.
  int compiler_version = kFirstCompilerForHopper;

  [[nodiscard]] bool has_wgmma() const {
    return architecture == 90 && compiler_version >= kFirstCompilerForHopper;
  }
  [[nodiscard]] bool has_clusters() const { return has_wgmma(); }
  [[nodiscard]] bool has_dependent_launch() const { return architecture >= 90; }
};

/// Throws ValueError if there is no such GPU. It creates no context.
const Gpu& gpu(int index);

/// Those of all GPUs. It needs no compiler, and is empty without a driver.
std::vector<int> gpu_architectures();

/// Makes a GPU's primary context, which the CUDA runtime uses too, current for a scope.
class ContextScope {
 public:
  explicit ContextScope(int index);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  void* previous_ = nullptr;
  bool switched_ = false;
};

}  // namespace sateen::detail::cuda
