#include "core/support.h"
#include "cuda/backend.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/kernel_cache.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

void describe(SystemInfo& info) {
  describe_cache(info);
  try {
    info.driver = version_string(driver().version);
    for (int index = 0; index < driver().device_count; ++index) {
      const Gpu& found = gpu(index);
      info.gpus.push_back(
          {found.name, found.architecture, found.multiprocessors, found.memory_bytes});
    }
  } catch (const DeviceError& error) {
    info.driver = error.what();
    info.gpus.clear();
  }
  try {
    info.compiler =
        concat("NVRTC ", version_string(compiler().version), " (", compiler().path, ")");
    if (!info.gpus.empty()) check_compatible(compiler(), driver().version);
    if (fitness(compiler(), gpu_architectures()) == 0)
      check_knows(compiler(), gpu_architectures().front());
    info.gpu_usable = !info.gpus.empty();
  } catch (const DeviceError& error) {
    info.compiler = error.what();
  }
}

}  // namespace sateen::detail::cuda
