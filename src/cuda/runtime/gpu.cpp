#include "cuda/runtime/gpu.h"

#include <mutex>
#include <vector>

#include "core/support.h"
#include "cuda/jit/compiler.h"
#include "cuda/runtime/driver.h"

namespace sateen::detail::cuda {
namespace {

// CUdevice_attribute.
constexpr int kMultiprocessorCount = 16;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kMaxSharedMemoryOptIn = 97;

int handle(int index) {
  int device = 0;
  check(driver().device_get(&device, index), "opening a GPU");
  return device;
}

Gpu query(int index) {
  const int device = handle(index);
  const auto attribute = [device](int which) {
    int value = 0;
    check(driver().device_attribute(&value, which, device), "querying a GPU");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().device_name(name.data(), name.size() - 1, device), "querying a GPU");
  Gpu result{index, name.data(), 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor),
             attribute(kMultiprocessorCount), attribute(kMaxSharedMemoryOptIn)};
  check(driver().device_memory(&result.memory_bytes, device), "querying a GPU");
  return result;
}

void* primary_context(int index) {
  struct Slot {
    std::once_flag once;
    void* context = nullptr;
  };
  // Never destroyed: a packed weight may be freed while the process exits.
  static auto& slots = *new std::vector<Slot>(driver().device_count);
  Slot& slot = slots[index];
  std::call_once(slot.once, [&] {
    check(driver().retain_primary_context(&slot.context, handle(index)), "opening a GPU");
  });
  return slot.context;
}

}  // namespace

std::vector<int> gpu_architectures() {
  std::vector<int> architectures;
  try {
    for (int i = 0; i < driver().device_count; ++i) architectures.push_back(query(i).architecture);
  } catch (const DeviceError&) {  // Any compiler then serves.
  }
  return architectures;
}

const Gpu& gpu(int index) {
  static const std::vector<Gpu> all = [] {
    std::vector<Gpu> found(driver().device_count);
    for (int i = 0; i < driver().device_count; ++i) found[i] = query(i);
    try {
      for (Gpu& each : found) each.compiler_version = compiler().version;
    } catch (const DeviceError&) {  // Planning needs no compiler, and compiling will say why.
    }
    return found;
  }();
  if (index < 0 || index >= std::ssize(all)) {
    throw ValueError(concat("an array is on cuda:", index, ", but the driver shows ", all.size(),
                            " GPUs; check the device index and CUDA_VISIBLE_DEVICES"));
  }
  return all[index];
}

ContextScope::ContextScope(int index) {
  void* wanted = primary_context(index);
  check(driver().current_context(&previous_), "reading the CUDA context");
  switched_ = previous_ != wanted;
  if (switched_) check(driver().set_current_context(wanted), "selecting a GPU");
}

ContextScope::~ContextScope() {
  if (switched_) driver().set_current_context(previous_);
}

}  // namespace sateen::detail::cuda
