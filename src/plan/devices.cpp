#include "plan/devices.h"

#include "cpu/backend.h"
#include "cpu/cost/constants.h"
#include "cpu/runtime/executor.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/meter.h"
#include "cuda/backend.h"
#include "cuda/cost/constants.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/executor.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/meter.h"

namespace sateen::detail {
namespace {

constexpr const char* kCpuPrefix = "cpu: ";
constexpr const char* kGpuPrefix = "cuda: ";

bool is_cpu(Device device) { return device.kind == Device::Kind::cpu; }

}  // namespace

const Backend& backend_for(Device device) {
  return is_cpu(device) ? cpu::backend() : cuda::backend();
}

const SparseBackend& sparse_backend_for(Device device) {
  return is_cpu(device) ? cpu::sparse_backend() : cuda::sparse_backend();
}

const QuantizedBackend& quantized_backend_for(Device device) {
  return is_cpu(device) ? cpu::quantized_backend() : cuda::quantized_backend();
}

void copy_from_gpu(int gpu_index, const std::byte* from, std::span<std::byte> host,
                   const Context& context) {
  const cuda::ContextScope scope(gpu_index);
  const cuda::Driver& driver = cuda::driver();
  cuda::check(driver.copy_to_host(host.data(), from, host.size(), context.stream),
              "reading an array");
  cuda::check(driver.synchronize_stream(context.stream), "waiting for the GPU");
}

void prefer_huge_pages(void* data, std::size_t bytes) { cpu::prefer_huge_pages(data, bytes); }

std::unique_ptr<Meter> open_meter(Device device, const Context& context) {
  return is_cpu(device) ? cpu::open_meter() : cuda::open_meter(device.index, context);
}

std::unique_ptr<Executor> open_executor(Device device) {
  return is_cpu(device) ? cpu::open_executor() : cuda::open_executor(device.index);
}

std::string device_name(Device device) {
  return is_cpu(device) ? kCpuPrefix + cpu::processor_name()
                        : kGpuPrefix + cuda::gpu(device.index).name;
}

CostsInUse costs_in_use(Device device) {
  return is_cpu(device) ? cpu::costs_in_use() : cuda::costs_in_use(cuda::gpu(device.index));
}

bool is_foreign(const std::string& name, Device in_use) {
  if (!name.starts_with(kGpuPrefix)) return name != device_name(Device::cpu());
  if (is_cpu(in_use)) return !cuda::has_driver();
  for (int index = 0; index < cuda::driver().device_count; ++index) {
    if (name == device_name(Device::cuda(index))) return false;
  }
  return true;
}

}  // namespace sateen::detail
