// Where GPU work runs and where its memory comes from. CPU calls ignore both.
#pragma once

#include <cstddef>

#include "sateen/error.h"

namespace sateen {

/// A source of GPU memory, ordered on the call's stream: memory may be handed back while work that
/// uses it is still queued on that stream.
class SATEEN_API Allocator {
 public:
  virtual ~Allocator() = default;
  /// Returns `bytes` of device memory aligned to 256 bytes, or throws.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void deallocate(void* pointer) noexcept = 0;
};

struct Context {
  /// A cudaStream_t or CUstream; null is the default stream.
  void* stream = nullptr;
  /// Null takes workspace from the driver's stream-ordered pool.
  Allocator* allocator = nullptr;
};

}  // namespace sateen
