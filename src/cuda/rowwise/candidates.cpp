#include "cuda/rowwise/candidates.h"

#include "core/support.h"
#include "cuda/epilogue/ports.h"
#include "cuda/jit/arguments.h"
#include "cuda/kernels/rowwise/norm_job.h"
#include "cuda/kernels/rowwise/pool_job.h"
#include "cuda/rowwise/configs.h"

namespace sateen::detail::cuda {
namespace {

kernels::NormJob job_for(const Normalization& p, const Launch& launch) {
  return {{p.m, p.n},
          p.epsilon,
          static_cast<unsigned>(launch.grid[0] / p.batch.product()),
          fixed_token_scale(p)};
}

kernels::PoolJob job_for(const Pooling& p, const Launch& /*launch*/) {
  const auto axis = [](const PoolAxis& of) {
    return kernels::PoolAxis{static_cast<int>(of.input), static_cast<int>(of.size),
                             static_cast<int>(of.stride), static_cast<int>(of.before)};
  };
  return {{p.m, p.n}, axis(p.height), axis(p.width)};
}

template <class Kind>
class RowwisePlan final : public PlanFor<Kind> {
 public:
  RowwisePlan(const Gpu& gpu, KernelConfig config) : gpu_(gpu), config_(std::move(config)) {}

  void compile_for(const Kind& p) const override {
    const ContextScope scope(gpu_.index);
    kernel(p);
  }

  void run_on(const Kind& p, const Context& context) const override {
    const ContextScope scope(gpu_.index);
    launch_job(kernel(p), config_, p, job_for(p, config_.launch), {.x = {&p.x}}, {},
               context.stream);
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    return {concat(config_.family, " and epilogue on ", config_.launch.grid[0], " blocks")};
  }
  [[nodiscard]] std::size_t workspace_bytes() const override { return 0; }

 private:
  const Kernel& kernel(const Kind& p) const {
    return kernel_.get(gpu_, [&] { return rowwise_source(config_, p); });
  }

  const Gpu& gpu_;
  KernelConfig config_;
  LazyKernel kernel_;
};

template <class Kind>
std::vector<Candidate> rowwise_candidates(const Gpu& gpu, const Kind& problem) {
  std::vector<Candidate> candidates;
  for (KernelConfig& config : rowwise_configs(gpu, problem)) {
    candidates.push_back(config.candidate());
    candidates.back().plan = std::make_shared<const RowwisePlan<Kind>>(gpu, std::move(config));
  }
  return candidates;
}

}  // namespace

std::vector<Candidate> candidates_for(const Gpu& gpu, const Normalization& problem) {
  return rowwise_candidates(gpu, problem);
}

std::vector<Candidate> candidates_for(const Gpu& gpu, const Pooling& problem) {
  return rowwise_candidates(gpu, problem);
}

}  // namespace sateen::detail::cuda
