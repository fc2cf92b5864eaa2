// A GPU's properties, and its context.
#pragma once

#include <cstddef>
#include <string>

namespace sateen::detail::cuda {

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

  [[nodiscard]] bool has_wgmma() const { return architecture == 90; }
  [[nodiscard]] bool has_clusters() const { return architecture == 90; }
  [[nodiscard]] bool has_dependent_launch() const { return architecture >= 90; }
};

/// Throws ValueError if there is no such GPU. It creates no context.
const Gpu& gpu(int index);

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
