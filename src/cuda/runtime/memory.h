// Device memory, from the caller's allocator if there is one.
#pragma once

#include <cstddef>
#include <memory>

#include "sateen/context.h"

namespace sateen::detail::cuda {

/// Scratch memory for work on the context's stream. The GPU's context must be current.
class Workspace {
 public:
  Workspace(std::size_t bytes, const Context& context);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  Context context_;
  void* data_ = nullptr;
};

/// Memory that outlives the call and may be used on any stream.
std::shared_ptr<void> allocate_lasting(int gpu_index, std::size_t bytes, const Context& context);

}  // namespace sateen::detail::cuda
