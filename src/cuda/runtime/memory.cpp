#include "cuda/runtime/memory.h"

#include "cuda/runtime/driver.h"
#include "cuda/runtime/gpu.h"
#include "sateen/error.h"

namespace sateen::detail::cuda {

Workspace::Workspace(std::size_t bytes, const Context& context) : context_(context) {
  if (bytes == 0) return;
  if (context.allocator != nullptr) {
    data_ = context.allocator->allocate(bytes);
  } else {
    check(driver().allocate_on_stream(&data_, bytes, context.stream), "allocating workspace");
  }
}

Workspace::~Workspace() {
  if (data_ == nullptr) return;
  if (context_.allocator != nullptr) {
    context_.allocator->deallocate(data_);
  } else {
    driver().free_on_stream(data_, context_.stream);
  }
}

std::shared_ptr<void> allocate_lasting(int gpu_index, std::size_t bytes, const Context& context) {
  if (Allocator* allocator = context.allocator) {
    return {allocator->allocate(bytes), [allocator](void* data) { allocator->deallocate(data); }};
  }
  void* memory = nullptr;
  check(driver().allocate(&memory, bytes), "allocating GPU memory");
  const auto release = [gpu_index](void* data) {
    try {
      const ContextScope scope(gpu_index);
      const RelaxedCaptureScope relaxed;
      driver().free(data);
    } catch (const DeviceError&) {  // The driver has shut down, and the memory has gone with it.
    }
  };
  return {memory, release};
}

}  // namespace sateen::detail::cuda
