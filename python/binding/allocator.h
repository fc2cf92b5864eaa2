// GPU memory from the framework that owns the call's arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "binding.h"
#include "sateen/context.h"

namespace sateen::python {

/// Made and destroyed with the GIL held; called with or without it.
class FrameworkAllocator final : public Allocator {
 public:
  /// `adapter` is one of sateen._arrays' adapters, which live as long as the process.
  FrameworkAllocator(nb::handle adapter, Device device) : adapter_(adapter), gpu_(device.index) {}

  void* allocate(std::size_t bytes) override {
    const nb::gil_scoped_acquire gil;
    const nb::object block = adapter_.attr("allocate")(bytes, gpu_);
    void* pointer = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(block[1]));
    blocks_.push_back({pointer, block[0]});
    return pointer;
  }

  void deallocate(void* pointer) noexcept override {
    const nb::gil_scoped_acquire gil;
    std::erase_if(blocks_, [pointer](const Block& block) { return block.pointer == pointer; });
  }

  /// The framework's objects behind the memory that is still held.
  [[nodiscard]] nb::list owners() const {
    nb::list owners;
    for (const Block& block : blocks_) owners.append(block.owner);
    return owners;
  }

 private:
  struct Block {
    void* pointer;
    nb::object owner;
  };

  nb::handle adapter_;
  int gpu_;
  std::vector<Block> blocks_;
};

}  // namespace sateen::python
