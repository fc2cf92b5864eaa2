#include "cuda/backend.h"

#include "core/support.h"
#include "cuda/memory.h"
#include "cuda/product_plan.h"

namespace sateen::detail::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  [[nodiscard]] std::vector<Candidate> candidates(const Problem& problem) const override {
    const Gpu& device = gpu(problem.device.index);
    std::vector<Candidate> candidates;
    for (Schedule& schedule : all_schedules(device, problem)) {
      Candidate candidate{std::string(schedule.family) + ':' + schedule.variant,
                          schedule.microseconds, nullptr, schedule.reserve};
      candidate.plan = std::make_shared<const ProductPlan>(device, std::move(schedule), problem);
      candidates.push_back(std::move(candidate));
    }
    return candidates;
  }

  /// A packed weight is an ordinary matrix with aligned rows, which every kernel reads directly.
  [[nodiscard]] Packed pack(const TensorView& weight, const Context& context) const override {
    const Gpu& device = gpu(weight.device.index);
    Packed packed{weight.device, weight.shape[0], weight.shape[1], {.dtype = weight.dtype}, 0, {}};
    if (packed.n == 0 || packed.k == 0) return packed;

    const Matrix source{static_cast<std::byte*>(weight.data), weight.dtype,
                        packed.n > 1 ? weight.strides[0] : 0, packed.k > 1 ? weight.strides[1] : 0};
    const Relayout relayout(source, packed.n, packed.k, {}, false);
    const ContextScope scope(device.index);
    packed.bytes = relayout.bytes();
    packed.storage = allocate_lasting(device.index, packed.bytes, context);
    packed.matrix = relayout.copy_at(static_cast<std::byte*>(packed.storage.get()));
    const auto job = relayout.job(source.data, packed.matrix.data);
    launch_relayout(device, weight.dtype, {&job, 1}, context.stream);
    // Kernels read a packed weight before their predecessor has ended, so that must never be the
    // copy. This empty launch lets its successor start only once the copy is complete.
    launch_relayout(device, weight.dtype, {}, context.stream);
    return packed;
  }
};

}  // namespace

const Backend& backend() {
  static const CudaBackend instance;
  return instance;
}

}  // namespace sateen::detail::cuda
