#include "cuda/conv/conv_plan.h"

#include "cuda/conv/packed_filter.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {

ConvPlan::ConvPlan(const Gpu& gpu, std::shared_ptr<const Arrangement> arrangement,
                   Schedule schedule, const Product& arranged)
    : gpu_(gpu),
      arrangement_(std::move(arrangement)),
      copies_filter_(arrangement_->filter_copy() && !arranged.packed),
      product_(gpu, std::move(schedule), arranged) {}

void ConvPlan::compile_for(const Product& problem) const {
  const ContextScope scope(gpu_.index);
  product_.compile_for(arrangement_->apply(problem));
  if (const auto& copy = arrangement_->filter_copy()) static_cast<void>(copy->kernel(gpu_));
}

void ConvPlan::run_on(const Product& problem, const Context& context) const {
  const ContextScope scope(gpu_.index);
  const auto& x_copy = arrangement_->x_copy();
  const auto& filter_copy = arrangement_->filter_copy();
  std::byte* filter =
      filter_copy ? kept_copy(gpu_, problem, *filter_copy, context.stream) : nullptr;
  const bool own_filter = filter_copy && filter == nullptr;

  const std::size_t x_bytes = x_copy ? x_copy->bytes() : 0;
  const Workspace workspace(x_bytes + (own_filter ? filter_copy->bytes() : 0), context);
  if (own_filter) {
    filter = workspace.data() + x_bytes;
    filter_copy->launch(gpu_, problem.b.data, filter, context.stream);
  }
  if (x_copy) {
    const auto job = x_copy->job(problem.a.data, workspace.data());
    launch_relayout(gpu_, problem.a.dtype, {&job, 1}, context.stream);
  }
  Product arranged = arrangement_->apply(problem, workspace.data(), filter);
  arranged.packed = problem.packed && !own_filter;
  product_.run_on(arranged, context);
}

std::vector<std::string> ConvPlan::steps() const {
  std::vector<std::string> steps = product_.steps();
  if (arrangement_->x_copy()) steps.insert(steps.begin(), "copy x to channels-last");
  if (copies_filter_) {
    const bool winograd = arrangement_->filter_copy()->layout() == FilterLayout::winograd;
    steps.insert(steps.begin(),
                 winograd ? "transform the weight" : "copy the weight to aligned rows");
  }
  return steps;
}

std::size_t ConvPlan::workspace_bytes() const {
  const auto& x_copy = arrangement_->x_copy();
  return (x_copy ? x_copy->bytes() : 0) +
         (copies_filter_ ? arrangement_->filter_copy()->bytes() : 0) + product_.workspace_bytes();
}

}  // namespace sateen::detail::cuda
