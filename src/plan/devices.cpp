#include "plan/devices.h"

#include "cpu/backend.h"
#include "cpu/meter.h"
#include "cuda/backend.h"
#include "cuda/driver.h"
#include "cuda/gpu.h"
#include "cuda/meter.h"

namespace sateen::detail {
namespace {

constexpr const char* kCpuPrefix = "cpu: ";
constexpr const char* kGpuPrefix = "cuda: ";

bool is_cpu(Device device) { return device.kind == Device::Kind::cpu; }

}  // namespace

const Backend& backend_for(Device device) {
  return is_cpu(device) ? cpu::backend() : cuda::backend();
}

std::unique_ptr<Meter> open_meter(Device device, const Context& context) {
  return is_cpu(device) ? cpu::open_meter() : cuda::open_meter(device.index, context);
}

std::string device_name(Device device) {
  return is_cpu(device) ? kCpuPrefix + cpu::processor_name()
                        : kGpuPrefix + cuda::gpu(device.index).name;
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
