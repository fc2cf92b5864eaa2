// Decides what each tile's multiply loop fetches for later. Issued in one burst, the same requests
// would stall the loop's own loads; a few at each step, they hide behind its arithmetic.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/support.h"
#include "cpu/epilogue/stack.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// Evenly spaced runs of contiguous memory.
struct Region {
  const std::byte* data = nullptr;
  std::int64_t runs = 0;
  std::int64_t run_bytes = 0;
  std::int64_t stride_bytes = 0;

  /// The memory of a block; empty if its elements are scattered.
  static Region of(const Strided& block, std::int64_t rows, std::int64_t columns) {
    const std::int64_t size = size_of(block.dtype);
    if (block.column_stride == 1) {
      if (block.row_stride == columns) return {block.data, 1, rows * columns * size, 0};
      return {block.data, rows, columns * size, block.row_stride * size};
    }
    if (block.row_stride == 1)
      return {block.data, columns, rows * size, block.column_stride * size};
    return {};
  }
};

/// What one tile fetches, the most urgent first. What does not fit is left to the hardware.
class PrefetchList {
 public:
  /// Slower than a line every 4 steps gains nothing.
  static constexpr int kMinStep = kCacheLine / 4;

  void clear() { size_ = bytes_ = 0; }

  void add(const std::byte* data, std::int64_t bytes) {
    if (size_ == kCapacity) return;
    ranges_[size_++] = {data, bytes};
    bytes_ += bytes;
  }

  void add(const Region& region) {
    for (std::int64_t run = 0; run < region.runs; ++run) {
      add(region.data + run * region.stride_bytes, region.run_bytes);
    }
  }

  /// Adds the memory that follows a stack without gaps, where the next one is likely to be.
  void add_next(const Stack& stack) {
    if (stack.spacing() != 1) return;
    const std::int64_t bytes = std::int64_t{stack.size()} * size_of(stack.first.dtype);
    add(stack.first.data + bytes, bytes);
  }

  [[nodiscard]] Prefetch ranges() const { return {ranges_.data(), ranges_.data() + size_}; }

  /// Paces the list to end with a loop of `steps` steps, which can fetch `max_step` bytes each.
  [[nodiscard]] Prefetch spread(std::int64_t steps, int max_step) const {
    // Each range may waste part of a step.
    const std::int64_t step = ceil_div(bytes_, std::max<std::int64_t>(steps - size_, 1));
    return {ranges_.data(), ranges_.data() + size_,
            std::clamp<std::int64_t>(step, kMinStep, max_step)};
  }

 private:
  /// A panel of a raw weight has up to 64 runs, and each operand has 6.
  static constexpr int kCapacity = 96;

  std::array<Prefetch::Range, kCapacity> ranges_;
  std::int64_t size_ = 0;
  std::int64_t bytes_ = 0;
};

/// Deals a region out to the last of the tiles that run before it is needed.
class Lookahead {
 public:
  Lookahead() = default;
  /// No tile is dealt less than `min_share` bytes, so that the region does not arrive too early.
  Lookahead(const Region& region, std::int64_t tiles, std::int64_t min_share) : region_(region) {
    const std::int64_t bytes = region.runs * region.run_bytes;
    if (bytes == 0) return;
    share_ = std::max(ceil_div(bytes, tiles), min_share);
    idle_tiles_ = tiles - ceil_div(bytes, share_);
  }

  /// Adds the next tile's share.
  void deal(PrefetchList& list) {
    if (idle_tiles_-- > 0) return;
    for (std::int64_t left = share_; left > 0 && run_ < region_.runs;) {
      const std::int64_t bytes = std::min(left, region_.run_bytes - offset_);
      list.add(region_.data + run_ * region_.stride_bytes + offset_, bytes);
      left -= bytes;
      offset_ += bytes;
      if (offset_ == region_.run_bytes) {
        offset_ = 0;
        ++run_;
      }
    }
  }

 private:
  Region region_;
  std::int64_t share_ = 0;
  std::int64_t idle_tiles_ = 0;
  std::int64_t run_ = 0;
  std::int64_t offset_ = 0;
};

}  // namespace sateen::detail::cpu
