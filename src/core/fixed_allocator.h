// Gives every run of a plan the same workspace, so that a CUDA graph holds no allocation.
#pragma once

#include <span>

#include "core/support.h"
#include "sateen/context.h"

namespace sateen::detail {

class FixedAllocator final : public Allocator {
 public:
  static constexpr std::int64_t kAlignment = 256;

  /// A plan may take its workspace in several parts.
  static std::size_t room_for(std::size_t workspace_bytes) {
    return workspace_bytes > 0 ? workspace_bytes + 16 * kAlignment : 0;
  }

  void use(std::span<std::byte> buffer) { buffer_ = buffer; }

  void* allocate(std::size_t bytes) override {
    if (used_ + bytes > buffer_.size()) {
      throw DeviceError("a plan asked for more workspace than it had declared");
    }
    std::byte* block = buffer_.data() + used_;
    used_ += round_up(static_cast<std::int64_t>(bytes), kAlignment);
    ++blocks_;
    return block;
  }

  void deallocate(void* /*pointer*/) noexcept override {
    if (--blocks_ == 0) used_ = 0;
  }

 private:
  std::span<std::byte> buffer_;
  std::size_t used_ = 0;
  int blocks_ = 0;
};

}  // namespace sateen::detail
