#include "cuda/product/product_plan.h"

#include "core/support.h"
#include "cuda/product/arguments.h"
#include "cuda/product/source.h"
#include "cuda/runtime/layout.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {

ProductPlan::ProductPlan(const Gpu& gpu, Schedule schedule, const Product& problem)
    : gpu_(gpu), schedule_(std::move(schedule)) {
  for (int side = 0; side < 2; ++side) {
    const Feed& feed = schedule_.feeds[side];
    if (!feed.relayout) continue;
    const bool is_a = (side == 0) != schedule_.swapped;
    relayouts_[side] = std::make_unique<const Relayout>(
        is_a ? problem.a : problem.b, is_a ? problem.m : problem.parts * problem.n, problem.k,
        problem.batch, feed.transposed);
  }
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
    if (schedule_.ports[i].combine == kernels::Combine::none) continue;
    reductions_.emplace_back(
        schedule_.swapped ? swapped(problem) : problem, i, schedule_.ports[i],
        schedule_.unit_width > 0 ? schedule_.unit_width : schedule_.warp_columns);
  }
}

void ProductPlan::compile_for(const Product& problem) const {
  const ContextScope scope(gpu_.index);
  kernel(problem);
  for (const PartialResults& reduction : reductions_) reduction.kernel(gpu_);
}

void ProductPlan::run_on(const Product& problem, const Context& context) const {
  const ContextScope scope(gpu_.index);
  const Kernel& product = kernel(problem);
  if (!schedule_.swapped && workspace_bytes() == 0) {
    launch_product(product, schedule_, problem, context.stream);
    return;
  }
  // A reduction's kernel may fail to compile, which must happen before anything is written.
  for (const PartialResults& reduction : reductions_) reduction.kernel(gpu_);
  Product prepared = schedule_.swapped ? swapped(problem) : problem;
  const Workspace workspace(workspace_bytes(), context);
  std::byte* free = relayout(prepared, workspace.data(), context.stream);
  for (const PartialResults& reduction : reductions_) {
    prepared.outputs[reduction.output()] = reduction.matrix_at(free);
    free += reduction.bytes();
  }
  launch_product(product, schedule_, prepared, context.stream);
  for (const PartialResults& reduction : reductions_) {
    const std::size_t i = reduction.output();
    reduction.finish(gpu_, prepared.outputs[i].data, problem.outputs[i].data, context.stream);
  }
}

const Kernel& ProductPlan::kernel(const Product& problem) const {
  return kernel_.get(gpu_, [&] { return product_source(schedule_, problem); });
}

std::byte* ProductPlan::relayout(Product& problem, std::byte* workspace, void* stream) const {
  std::array<kernels::CopyJob, 2> jobs{};
  std::size_t count = 0;
  for (int side = 0; side < 2; ++side) {
    if (!relayouts_[side]) continue;
    Matrix& matrix = side == 0 ? problem.a : problem.b;
    jobs[count++] = relayouts_[side]->job(matrix.data, workspace);
    matrix = relayouts_[side]->copy_at(workspace);
    workspace += relayouts_[side]->bytes();
  }
  if (count > 0) launch_relayout(gpu_, problem.a.dtype, {jobs.data(), count}, stream);
  return workspace;
}

std::vector<std::string> ProductPlan::steps() const {
  const bool first = relayouts_[schedule_.swapped ? 1 : 0] != nullptr;
  const bool second = relayouts_[schedule_.swapped ? 0 : 1] != nullptr;
  std::vector<std::string> steps;
  if (first || second) {
    const char* which = first ? "the first operand" : "the second operand";
    steps.push_back(concat("copy ", first && second ? "both operands" : which, " to aligned rows"));
  }
  steps.push_back(
      concat(schedule_.family, " product and epilogue on ", schedule_.launch.grid[0], " blocks"));
  for (const PartialResults& reduction : reductions_) {
    steps.push_back(concat("combine the partial results of output ", reduction.output()));
  }
  return steps;
}

std::size_t ProductPlan::workspace_bytes() const {
  std::size_t bytes = 0;
  for (const auto& relayout : relayouts_) bytes += relayout ? relayout->bytes() : 0;
  for (const PartialResults& reduction : reductions_) bytes += reduction.bytes();
  return bytes;
}

}  // namespace sateen::detail::cuda
