#include "cuda/map/map_plan.h"

#include "core/support.h"
#include "cuda/map/map_source.h"

namespace sateen::detail::cuda {
namespace {

class GpuMapPlan final : public MapPlan {
 public:
  GpuMapPlan(const Gpu& gpu, const Map& map) : gpu_(gpu), code_(generate_map(gpu, map)) {}

  void compile() const override {
    const ContextScope scope(gpu_.index);
    kernel();
  }

  void run(void* stream) const override {
    void* arguments = const_cast<std::byte*>(code_.arguments.data());
    kernel().launch(code_.launch, &arguments, stream);
  }

  [[nodiscard]] std::string config() const override { return concat("map:", code_.width, "-wide"); }

 private:
  const Kernel& kernel() const {
    return kernel_.get(gpu_, [&] { return code_.source; });
  }

  const Gpu& gpu_;
  GeneratedMap code_;
  LazyKernel kernel_;
};

}  // namespace

std::unique_ptr<MapPlan> plan_map(const Gpu& gpu, const Map& map) {
  return std::make_unique<GpuMapPlan>(gpu, map);
}

}  // namespace sateen::detail::cuda
