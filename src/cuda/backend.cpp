#include "cuda/backend.h"

#include "core/support.h"
#include "cuda/cost.h"
#include "cuda/memory.h"
#include "cuda/product_plan.h"
#include "cuda/two_pass_plan.h"

namespace sateen::detail::cuda {
namespace {

std::vector<Candidate> one_pass(const Gpu& device, const Problem& problem) {
  std::vector<Candidate> candidates;
  for (Schedule& schedule : all_schedules(device, problem)) {
    Candidate candidate{std::string(schedule.family) + ':' + schedule.variant,
                        schedule.microseconds, nullptr, schedule.reserve};
    candidate.plan = std::make_shared<const ProductPlan>(device, std::move(schedule), problem);
    candidates.push_back(std::move(candidate));
  }
  return candidates;
}

void add_two_pass(const Gpu& device, const Problem& problem, std::vector<Candidate>& candidates) {
  const Problem finish = second_pass(problem, nullptr);
  const Candidate second = std::ranges::min(one_pass(device, finish), {}, &Candidate::microseconds);
  for (Candidate& first : one_pass(device, first_pass(problem, nullptr))) {
    if (first.config.starts_with("fma")) continue;
    first.config.insert(first.config.find(':') + 1, "twopass-");
    first.microseconds += second.microseconds + memory_microseconds(finish);
    first.plan = std::make_shared<const TwoPassPlan>(device, problem, first.plan, second.plan);
    candidates.push_back(std::move(first));
  }
}

class CudaBackend final : public Backend {
 public:
  [[nodiscard]] std::vector<Candidate> candidates(const Problem& problem) const override {
    if (problem.conv) throw ValueError("the GPU has no convolution kernels");
    const Gpu& device = gpu(problem.device.index);
    std::vector<Candidate> candidates = one_pass(device, problem);
    if ((problem.a.sparse || problem.b.sparse) && !fits_sparse_cores(problem))
      add_two_pass(device, problem, candidates);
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
    seal_constant(device, context.stream);
    return packed;
  }

  void pack_filter(Packed& /*packed*/, const TensorView& /*weight*/,
                   const Context& /*context*/) const override {
    throw ValueError("pack: the GPU has no convolution kernels");
  }
};

}  // namespace

const Backend& backend() {
  static const CudaBackend instance;
  return instance;
}

}  // namespace sateen::detail::cuda
