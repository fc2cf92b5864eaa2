#include "cuda/map/map_plan.h"

#include "core/support.h"
#include "cuda/map/map_source.h"

namespace sateen::detail::cuda {
namespace {

class GpuMapPlan final : public MapPlan {
 public:
  GpuMapPlan(const Gpu& gpu, std::span<const Map> maps)
      : gpu_(gpu), code_(generate_maps(gpu, maps)), kernels_(code_.size()) {}

  void compile() const override {
    const ContextScope scope(gpu_.index);
    for (std::size_t i = 0; i < code_.size(); ++i) kernel(i);
  }

  void run(void* stream) const override {
    for (std::size_t i = 0; i < code_.size(); ++i) {
      void* arguments = const_cast<std::byte*>(code_[i].arguments.data());
      kernel(i).launch(code_[i].launch, &arguments, stream);
    }
  }

  [[nodiscard]] std::string config() const override {
    return concat("map:", code_.front().width, "-wide");
  }

 private:
  const Kernel& kernel(std::size_t i) const {
    return kernels_[i].get(gpu_, [&] { return code_[i].source; });
  }

  const Gpu& gpu_;
  std::vector<GeneratedMap> code_;
  std::vector<LazyKernel> kernels_;
};

}  // namespace

std::unique_ptr<MapPlan> plan_maps(const Gpu& gpu, std::span<const Map> maps) {
  return std::make_unique<GpuMapPlan>(gpu, maps);
}

}  // namespace sateen::detail::cuda
