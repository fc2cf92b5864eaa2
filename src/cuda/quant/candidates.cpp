#include "cuda/quant/candidates.h"

#include "cuda/cost/cost.h"
#include "cuda/product/product_plan.h"
#include "cuda/quant/code_storage.h"
#include "cuda/quant/route.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {
namespace {

class QuantizedPlan final : public PlanFor<Product> {
 public:
  QuantizedPlan(const Gpu& gpu, QuantizedRoute route, Schedule schedule, const Product& problem,
                const Product& routed)
      : gpu_(gpu),
        route_(std::move(route)),
        decoder_(gpu, *problem.quantized, routed.b.dtype),
        product_(gpu, std::move(schedule), routed) {}

  void compile_for(const Product& problem) const override {
    const ContextScope scope(gpu_.index);
    if (route_.token_pass().bytes() > 0) token_kernel();
    if (route_.float_bytes() > 0) static_cast<void>(decoder_.kernel());
    product_.compile_for(route_.apply(problem));
  }

  void run_on(const Product& problem, const Context& context) const override {
    const ContextScope scope(gpu_.index);
    const Workspace workspace(route_.bytes(), context);
    const Product routed = route_.apply(problem, workspace.data());
    if (route_.token_pass().bytes() > 0) {
      const std::byte* const order =
          problem.quantized->has_order ? problem.b.data + route_.offsets().order : nullptr;
      route_.token_pass().launch(token_kernel(), problem, order, workspace.data(), context.stream);
    }
    if (route_.float_bytes() > 0) {
      const int size = size_of(routed.b.dtype);
      decoder_.launch(problem.b.data, routed.b.data, {routed.b.row_stride * size, size}, false,
                      context.stream);
    }
    product_.run_on(routed, context);
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    std::vector<std::string> steps = product_.steps();
    if (route_.float_bytes() > 0) steps.insert(steps.begin(), "write the weight as floats");
    if (route_.token_pass().bytes() > 0) steps.insert(steps.begin(), route_.token_pass().step());
    return steps;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return route_.bytes() + product_.workspace_bytes();
  }

 private:
  const Kernel& token_kernel() const {
    return token_kernel_.get(gpu_, [&] { return route_.token_pass().source(); });
  }

  const Gpu& gpu_;
  QuantizedRoute route_;
  Decoder decoder_;
  ProductPlan product_;
  LazyKernel token_kernel_;
};

}  // namespace

std::vector<Candidate> quantized_candidates(const Gpu& gpu, const Product& problem) {
  std::vector<Schedule> schedules = cell_schedules(gpu, problem);
  const bool reads_cells = !schedules.empty();
  const QuantizedRoute route(gpu, problem, reads_cells);
  const Product routed = route.apply(problem);
  if (!reads_cells) schedules = all_schedules(gpu, routed);

  std::vector<Candidate> candidates;
  for (Schedule& schedule : schedules) {
    Candidate& candidate = candidates.emplace_back(schedule.candidate());
    if (!reads_cells) candidate.config.insert(candidate.config.find(':') + 1, "decoded-");
    candidate.microseconds += copy_microseconds(costs_of(gpu), route.bytes());
    candidate.plan =
        std::make_shared<const QuantizedPlan>(gpu, route, std::move(schedule), problem, routed);
  }
  return candidates;
}

}  // namespace sateen::detail::cuda
