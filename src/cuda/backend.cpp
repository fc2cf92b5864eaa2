#include "cuda/backend.h"

#include "core/support.h"
#include "cuda/conv/conv_plan.h"
#include "cuda/conv/packed_filter.h"
#include "cuda/conv/routes.h"
#include "cuda/cost/cost.h"
#include "cuda/product/product_plan.h"
#include "cuda/product/two_pass_plan.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {
namespace {

/// Still without its plan.
Candidate candidate_for(const Schedule& schedule) {
  return {std::string(schedule.family) + ':' + schedule.variant, schedule.microseconds, nullptr,
          schedule.reserve};
}

std::vector<Candidate> one_pass(const Gpu& device, const Problem& problem) {
  std::vector<Candidate> candidates;
  for (Schedule& schedule : all_schedules(device, problem)) {
    candidates.push_back(candidate_for(schedule));
    candidates.back().plan =
        std::make_shared<const ProductPlan>(device, std::move(schedule), problem);
  }
  return candidates;
}

std::vector<Candidate> convolutions(const Gpu& device, const Problem& problem) {
  std::vector<Candidate> candidates;
  for (auto& [arrangement, arranged, schedules] : conv_routes(device, problem)) {
    for (Schedule& schedule : schedules) {
      candidates.push_back(candidate_for(schedule));
      candidates.back().plan =
          std::make_shared<const ConvPlan>(device, arrangement, std::move(schedule), arranged);
    }
  }
  if (candidates.empty()) throw ValueError("the convolution has more tiles than a launch can have");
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
    const Gpu& device = gpu(problem.device.index);
    if (problem.conv) return convolutions(device, problem);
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

  void pack_filter(Packed& packed, const TensorView& weight,
                   const Context& context) const override {
    cuda::pack_filter(gpu(weight.device.index), packed, weight, context);
  }
};

}  // namespace

const Backend& backend() {
  static const CudaBackend instance;
  return instance;
}

}  // namespace sateen::detail::cuda
