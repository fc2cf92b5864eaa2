// Aligned memory for packed weights and workspace, and the size of the cache that holds it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace sateen::detail::cpu {

/// Uninitialised memory, aligned to a cache line at least. Throws std::bad_alloc.
std::shared_ptr<void> allocate(std::size_t bytes);

/// Asks for huge pages wherever whole ones fit in a range that has not been touched yet.
void prefer_huge_pages(void* data, std::size_t bytes);

/// Memory that belongs to the calling thread until its next call. It is kept, because fresh pages
/// cost about as much as a small layer.
std::byte* workspace(std::size_t bytes);

/// The L1 data cache and the L2 cache of one core.
std::int64_t l1_bytes();
std::int64_t l2_bytes();

/// Hands out consecutive parts of a buffer, each on cache lines of its own. Without a buffer it
/// only counts, so the code that uses a workspace also gives its size.
class Arena {
 public:
  explicit Arena(std::byte* buffer = nullptr) : buffer_(buffer) {}

  template <class T>
  T* take(std::size_t count) {
    // Two lines: processors fetch them in pairs.
    constexpr std::size_t kAlignment = 128;
    T* part = buffer_ != nullptr ? reinterpret_cast<T*>(buffer_ + used_) : nullptr;
    used_ += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    return part;
  }

  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  std::byte* buffer_;
  std::size_t used_ = 0;
};

}  // namespace sateen::detail::cpu
