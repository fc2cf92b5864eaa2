#include "cuda/product_plan.h"

#include "core/support.h"
#include "cuda/arguments.h"
#include "cuda/layout.h"
#include "cuda/memory.h"
#include "cuda/source.h"

namespace sateen::detail::cuda {

ProductPlan::ProductPlan(const Gpu& gpu, Schedule schedule, const Problem& problem)
    : gpu_(gpu), schedule_(std::move(schedule)) {
  for (int side = 0; side < 2; ++side) {
    const Feed& feed = schedule_.feeds[side];
    if (!feed.relayout) continue;
    const bool is_a = (side == 0) != schedule_.swapped;
    relayouts_[side] =
        std::make_unique<const Relayout>(is_a ? problem.a : problem.b, is_a ? problem.m : problem.n,
                                         problem.k, problem.batch, feed.transposed);
  }
}

void ProductPlan::run(const Problem& problem, const Context& context) const {
  const ContextScope scope(gpu_.index);
  const Kernel& product = kernel(problem);
  if (!schedule_.swapped && workspace_bytes() == 0) {
    launch_product(product, schedule_, problem, context.stream);
    return;
  }
  Problem prepared = schedule_.swapped ? swapped(problem) : problem;
  const Workspace workspace(workspace_bytes(), context);
  relayout(prepared, workspace.data(), context.stream);
  launch_product(product, schedule_, prepared, context.stream);
}

const Kernel& ProductPlan::kernel(const Problem& problem) const {
  if (kernel_ == nullptr) kernel_ = &Kernel::load(gpu_, product_source(schedule_, problem));
  return *kernel_;
}

void ProductPlan::relayout(Problem& problem, std::byte* workspace, void* stream) const {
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
  return steps;
}

std::size_t ProductPlan::workspace_bytes() const {
  std::size_t bytes = 0;
  for (const auto& relayout : relayouts_) bytes += relayout ? relayout->bytes() : 0;
  return bytes;
}

}  // namespace sateen::detail::cuda
