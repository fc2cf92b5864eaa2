#include "cpu/runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <new>

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace sateen::detail::cpu {
namespace {

constexpr std::size_t kHugePage = 2 << 20;

/// Zero or less if the system does not say.
std::int64_t reported_l2_bytes() {
#ifdef __APPLE__
  std::int64_t bytes = 0;
  std::size_t size = sizeof bytes;
  sysctlbyname("hw.l2cachesize", &bytes, &size, nullptr, 0);
  return bytes / 4;  // Shared by a cluster of cores.
#else
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const std::int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  // musl, and glibc on Arm, leave it to the kernel.
  std::int64_t kilobytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> kilobytes;
  return kilobytes << 10;
#endif
}

}  // namespace

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

std::shared_ptr<void> allocate(std::size_t bytes) {
  const std::align_val_t alignment{bytes >= kHugePage ? kHugePage : 128};
  void* data = ::operator new(bytes, alignment);
  // Hardware prefetchers stop at each page, and scattered small pages fill L2's sets unevenly.
  prefer_huge_pages(data, bytes);
  return {data, [alignment](void* pointer) { ::operator delete(pointer, alignment); }};
}

std::byte* workspace(std::size_t bytes) {
  thread_local std::shared_ptr<void> buffer;
  thread_local std::size_t capacity = 0;
  if (bytes > capacity) {
    buffer = allocate(bytes);
    capacity = bytes;
  }
  return static_cast<std::byte*>(buffer.get());
}

std::int64_t l1_bytes() {
  constexpr std::int64_t kSmallest = 32 << 10;
#ifdef _SC_LEVEL1_DCACHE_SIZE
  static const std::int64_t bytes =
      std::max<std::int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), kSmallest);
  return bytes;
#else
  return kSmallest;
#endif
}

std::int64_t l2_bytes() {
  // 256 KB is the least of any processor with AVX2.
  static const std::int64_t bytes = std::max<std::int64_t>(reported_l2_bytes(), 256 << 10);
  return bytes;
}

}  // namespace sateen::detail::cpu
