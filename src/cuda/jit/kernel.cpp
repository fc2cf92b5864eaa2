#include "cuda/jit/kernel.h"

#include <map>
#include <mutex>
#include <utility>

#include "core/support.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/kernel_cache.h"
#include "cuda/runtime/driver.h"

namespace sateen::detail::cuda {
namespace {

constexpr int kMaxDynamicSharedBytes = 8;  // CUfunction_attribute

void* load_function(const Gpu& gpu, const Source& source) {
  check_compatible(compiler(), driver().version);
  const std::string cubin = cubin_for(source.text, gpu.architecture);
  const RelaxedCaptureScope relaxed;
  void* module = nullptr;
  void* function = nullptr;
  check(driver().load_module(&module, cubin.data()), "loading a kernel");
  check(driver().module_function(&function, module, source.name.c_str()), "loading a kernel");
  check(driver().set_function_attribute(function, kMaxDynamicSharedBytes, gpu.shared_bytes),
        "reserving a kernel's shared memory");
  return function;
}

}  // namespace

Source job_source(std::string_view function, std::string_view header, std::string_view job,
                  int threads, std::string_view parameters) {
  const std::string name = concat("sateen_", function);
  return {name, concat("#include \"", header, "\"\nusing namespace sateen::kernels;\n",
                       "extern \"C\" __global__ void __launch_bounds__(", threads, ", 1)\n", name,
                       "(const __grid_constant__ ", job, " job) {\n  ", function, "<", parameters,
                       ">(job);\n}\n")};
}

const Kernel& Kernel::load(const Gpu& gpu, const Source& source) {
  struct Slot {
    std::mutex mutex;
    Kernel kernel;
  };
  // Kernels are never unloaded: a captured graph may still refer to them.
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, Slot> slots;

  Slot& slot = [&]() -> Slot& {
    const std::lock_guard lock(mutex);
    return slots[{gpu.index, source.text}];
  }();
  const std::lock_guard lock(slot.mutex);
  if (slot.kernel.function_ == nullptr) {
    slot.kernel.function_ = load_function(gpu, source);
    slot.kernel.dependent_ = gpu.has_dependent_launch();
  }
  return slot.kernel;
}

void Kernel::launch(const Launch& launch, void** arguments, void* stream) const {
  std::array<LaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (dependent_) attributes[count++] = {LaunchAttribute::kProgrammaticStreamSerialization, {1}};
  if (launch.cluster > 1) {
    attributes[count++] = {LaunchAttribute::kClusterDimension,
                           {static_cast<unsigned>(launch.cluster), 1, 1}};
  }
  const LaunchConfig config{launch.grid,
                            {static_cast<unsigned>(launch.threads), 1, 1},
                            static_cast<unsigned>(launch.shared_bytes),
                            stream,
                            attributes.data(),
                            count};
  check(driver().launch(&config, function_, arguments, nullptr), "launching a kernel");
}

}  // namespace sateen::detail::cuda
